"""One module for each way that a job gets stuck."""
