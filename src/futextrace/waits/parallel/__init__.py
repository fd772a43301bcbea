"""What MPI, torch and CUDA share: calls that spin, and a process's rank."""
