"""The commands that are not jobs, a file each."""
