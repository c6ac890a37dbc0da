"""Scoring embeddings beside controls that need no training."""
