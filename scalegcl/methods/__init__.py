"""The objectives that train an encoder, and their registry."""
