"""What is asked of finished vectors: predictions, and lists of nodes."""
