"""What a process runs on. Nothing outside this package asks about CUDA."""
