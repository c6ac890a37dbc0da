"""Scoring embeddings beside baselines that need no training."""
