"""Label-free node embeddings for very large graphs, and predictions and recommendations from them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scalegcl.base.errors import InputError, ScaleGCLError
from scalegcl.base.version import VERSION as __version__

if TYPE_CHECKING:
    from scalegcl.api.functions import PreparedGraph, embed, fit, load, prepare, run, to_pyg
    from scalegcl.api.model import Model
    from scalegcl.exports.loading import Embeddings, load_embeddings
    from scalegcl.methods.base import Method
    from scalegcl.sampling.loader import Batch

__all__ = [
    "Batch",
    "Embeddings",
    "InputError",
    "Method",
    "Model",
    "PreparedGraph",
    "ScaleGCLError",
    "__version__",
    "embed",
    "fit",
    "load",
    "load_embeddings",
    "prepare",
    "run",
    "to_pyg",
]

# Imported on first use, so that `scalegcl --help` does not wait for torch.
_HOMES = {
    **dict.fromkeys(["PreparedGraph", "embed", "fit", "load", "prepare", "run", "to_pyg"], "api.functions"),
    **dict.fromkeys(["Embeddings", "load_embeddings"], "exports.loading"),
    "Batch": "sampling.loader",
    "Method": "methods.base",
    "Model": "api.model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalegcl' has no attribute '{name}'")
    return getattr(import_module(f"scalegcl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
