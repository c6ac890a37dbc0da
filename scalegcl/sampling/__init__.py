"""Seeds to batches, and the views that a method takes of a batch."""
