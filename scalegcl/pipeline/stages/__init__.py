"""The stages of a job. Each states in one place its files, its cost, and when it is current."""
