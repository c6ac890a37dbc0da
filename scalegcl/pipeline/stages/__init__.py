"""The stages of a job. Each states in one place its key, its files and its cost."""
