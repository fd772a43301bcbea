"""Records a job while diagnosing it, and acts when it hangs. It prints nothing itself."""
