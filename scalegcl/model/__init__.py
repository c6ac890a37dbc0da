"""The encoder, how its inputs are encoded and scaled, and its export to PyG."""
