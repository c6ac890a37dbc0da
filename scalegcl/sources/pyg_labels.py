"""The labels and the split of a PyG node store."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from scalegcl.base.errors import InputError
from scalegcl.graph.source import SPLITS, UNLABELLED
from scalegcl.storage.migrations.graphs import first_labels

_MASKS = {"train": ("train_mask",), "valid": ("val_mask", "valid_mask", "validation_mask"), "test": ("test_mask",)}


def array_of(value: Any, name: str) -> np.ndarray:
    """A tensor or a list as a NumPy array. `name` names it in an error."""
    try:
        tensor = torch.as_tensor(value).detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers, not this {type(value).__name__}.") from error


@dataclass
class Labels:
    """A node store's classes and split, and any warnings about them."""

    classes: np.ndarray | None = None
    names: list[str] | None = None
    memberships: np.ndarray | None = None
    split: np.ndarray | None = None
    warnings: list[str] = field(default_factory=list)


def _one_each(y: np.ndarray, nodes: int) -> np.ndarray | None:
    """Each node's class, if y gives it one. NaN and negative values are unlabelled."""
    if y.shape not in ((nodes,), (nodes, 1)):
        return None
    y = np.nan_to_num(y.ravel().astype(np.float64), nan=UNLABELLED).clip(min=UNLABELLED)
    if np.array_equal(y, y.round()) and y.max(initial=0) < 2**16:
        return y
    return None


def _classes(y: np.ndarray, nodes: int) -> Labels:
    classes = _one_each(y, nodes)
    if classes is not None:
        if np.unique(y[y == y]).tolist() == [-1, 1]:
            return Labels(np.where(y.ravel() == y.ravel(), classes > 0, UNLABELLED), ["-1", "1"])
        return Labels(classes)
    if y.ndim == 2 and len(y) == nodes and y.shape[1] > 1 and np.isin(np.nan_to_num(y), (0, 1)).all():
        flags = y == 1
        first = np.where(flags.any(1), flags.argmax(1), UNLABELLED)
        return Labels(first, list(map(str, range(y.shape[1]))), flags if flags.sum(1).max() > 1 else None)
    return Labels(
        warnings=["y is neither a class nor a row of flags for each node, so the graph is taken as unlabelled."]
    )


def _chosen(mask: Any, name: str, nodes: int) -> np.ndarray:
    """A mask of any type, or a list of nodes. Of several splits side by side, the first is taken."""
    values = array_of(mask, name)
    if values.ndim == 2:
        values = values[:, 0]
    if values.shape == (nodes,) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if values.ndim != 1 or values.dtype.kind not in "iu" or not ((-nodes <= values) & (values < nodes)).all():
        raise InputError(f"{name} must have a true or false for each of the {nodes} nodes, or list nodes.")
    return values.astype(np.int64)


def read_labels(store: Any, nodes: int) -> Labels:
    """Read a node store's `y` and masks."""
    if store.get("y") is None:
        return Labels()
    y = store["y"]
    if isinstance(y, np.ndarray | list) and np.asarray(y).dtype.kind in "OUS" and np.shape(y) == (nodes,):
        names, classes = np.unique(np.asarray(y, str), return_inverse=True)
        labels = Labels(classes, names.tolist())
    else:
        labels = _classes(array_of(y, "y"), nodes)
    masks = {part: name for part, names in _MASKS.items() for name in reversed(names) if store.get(name) is not None}
    if labels.classes is None or not masks:
        return labels
    if not {"train", "test"} <= masks.keys():
        labels.warnings.append("The masks are not used, because a split needs both train_mask and test_mask.")
        return labels
    labels.split = np.zeros(nodes, np.int8)
    for part, name in masks.items():
        labels.split[_chosen(store[name], name, nodes)] = SPLITS[part]
    return labels


def labels_for_migrations(store: Any, nodes: int) -> dict[str, Any]:
    """What `migrations` needs to know of `y` and the masks."""
    y = store.get("y")
    classes = None
    if hasattr(y, "shape") and str(y.dtype)[0] not in "o<|":
        classes = _one_each(array_of(y, "y"), nodes)
    masks = [store.get(names[0]) for names in _MASKS.values()]
    if not all(isinstance(mask, torch.Tensor) and not mask.is_floating_point() for mask in masks):
        return first_labels(classes, None, nodes)
    columns = [mask[:, 0] if mask.dim() == 2 else mask for mask in masks]
    return first_labels(classes, [array_of(column, "A mask") for column in columns], nodes)
