"""What a process runs on: its device, budgets and worker group. Nothing outside this package asks about CUDA."""
