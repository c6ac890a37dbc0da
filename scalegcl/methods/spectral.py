"""No training at all: the vectors are the graph's spectral columns, beside each node's own and its neighbours'."""

from scalegcl.methods.base import Method


class Untrained(Method):
    """The method that takes no step, and so has no loss."""
