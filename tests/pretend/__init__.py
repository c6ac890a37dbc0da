"""A pretend CUDA GPU: CPU tensors that obey CUDA's rules. docs/development.md says what it can and cannot catch."""

from tests.pretend.gpu import PretendGpu
from tests.pretend.patches import inserted

__all__ = ["PretendGpu", "inserted"]
