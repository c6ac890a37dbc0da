"""A pretend CUDA card: CPU tensors that obey CUDA's rules. docs/development.md says what it can and cannot catch."""

from tests.pretend.card import Card
from tests.pretend.patches import inserted

__all__ = ["Card", "inserted"]
