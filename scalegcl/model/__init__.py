"""The encoder, the scaling of its inputs, its file, and its export to PyG."""
