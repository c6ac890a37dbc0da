"""What a process runs on: its device, budgets and team. Nothing outside this package asks about CUDA."""
