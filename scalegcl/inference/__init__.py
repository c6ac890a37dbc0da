"""Exact layer-wise encoding, Âⁿ and export, for matrices of any size."""
