"""Embeddings as files: writing them whole, and reading them back."""
