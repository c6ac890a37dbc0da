"""Label-free node embeddings for very large graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scalegcl.base.errors import InputError, ScaleGCLError
from scalegcl.base.version import VERSION as __version__

if TYPE_CHECKING:
    from scalegcl.api import run, to_pyg
    from scalegcl.storage.exports import Embeddings, load_embeddings

__all__ = ["Embeddings", "InputError", "ScaleGCLError", "__version__", "load_embeddings", "run", "to_pyg"]

# Imported on first use, so that `scalegcl --help` does not wait for torch.
_HOMES = {"run": "api", "to_pyg": "api", "Embeddings": "storage.exports", "load_embeddings": "storage.exports"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalegcl' has no attribute '{name}'")
    return getattr(import_module(f"scalegcl.{_HOMES[name]}"), name)
