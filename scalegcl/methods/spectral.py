"""No training at all: the vectors are the graph's spectral columns, beside each node's own and its neighbours'."""

from scalegcl.methods.base import Method


class Untrained(Method):
    """It takes no step, so it has no loss."""
