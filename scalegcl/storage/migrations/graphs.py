"""Graph stores as earlier releases wrote them, and the fingerprints by which their runs know them.

Both releases stored noise as the features of a graph that had none. The first also stored only numeric columns, no
weights and no checksums. So the same input gives another fingerprint today, and the old one is computed on demand.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from scalegcl.storage.cache import Cache, temporary_folder
from scalegcl.storage.checksums import file_digest
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.storage.npy import header, raw

FIRST_FILES = "indptr.npy", "indices.npy", "features.npy", "columns.npy", "labels.npy", "split.npy", "ids.arrow"
STORED_NOISE = [f"structural[{column}]" for column in range(256)]


def upgrade_graph(manifest: Any) -> Any:
    """A store's manifest without any stored noise, which is then not read."""
    if manifest["feature_names"] != STORED_NOISE:
        return manifest
    return manifest | {"feature_names": None, "shape": manifest["shape"] | {"features": 0, "feature_bytes": 4}}


def is_of_first_release(manifest: Any) -> bool:
    """Whether the first release wrote this store."""
    return manifest["version"] == 1


def matches_fingerprint(manifest: Any, folder: Location) -> bool:
    """Check a store of the first release for damage. Its fingerprint covers all its files together."""
    digests = [file_digest(folder / name) for name in FIRST_FILES if name in manifest["files"]]
    return digest(digests, manifest["feature_names"], manifest["class_names"]) == manifest["fingerprint"]


def _array_digest(values: np.ndarray | None, dtype: type) -> str | None:
    if values is None:
        return None
    return xxhash.xxh3_128_hexdigest(header(values.shape, dtype) + bytes(raw(values.astype(dtype))))


def first_labels(classes: np.ndarray | None, masks: Sequence[np.ndarray] | None, nodes: int) -> dict[str, Any]:
    """The files that the first release made of a PyG object's labels and its three masks, for the manifest.

    It took -1 for no label, and whole numbers in a mask for nodes.
    """
    split = None
    if classes is not None and masks is not None:
        split = np.zeros(nodes, np.int8)
        for part, mask in enumerate(masks, 1):
            is_flags = mask.dtype == np.uint8 and len(mask) == nodes
            split[mask.astype(bool) if is_flags else mask] = part
    labels = _array_digest(classes, np.int32)
    return {"labels.npy": labels, "split.npy": _array_digest(split, np.int8), "class_names": None}


def _first_fingerprint(manifest: Any, digests: dict[str, str], names: list[str] | None) -> str:
    then = manifest.get("version_1", {})
    listed = list(filter(None, map((digests | then).get, FIRST_FILES)))
    return digest(listed, names, then.get("class_names", manifest["class_names"]))


def _second_fingerprint(manifest: Any, digests: dict[str, str]) -> str:
    tables = []
    if "edge_tables" in manifest:
        tables = [{"edge_tables": manifest["edge_tables"]}]
    return digest(list(digests.values()), STORED_NOISE, manifest["class_names"], *tables)


def earlier_fingerprints(
    manifest: Any, folder: Path, names: list[str] | None, write_plain: Callable[[Path], object], first_too: bool
) -> list[str]:
    """The other fingerprints that earlier releases gave this store's input.

    `write_plain` writes its plain features, which have these `names`, in a folder. That takes long on a large graph,
    so the first release's fingerprint is computed only with `first_too`.
    """
    had_noise = not manifest["shape"]["features"] and not manifest.keys() & {"types", "fields"}
    if not had_noise and not first_too:
        return []
    memo = Location(Cache.DIGESTS.entry("earlier fingerprints", manifest))
    if not memo.exists():
        with temporary_folder() as work:
            write_plain(work)
            files = {name: folder / name for name in manifest["files"]} | {path.name: path for path in work.iterdir()}
            digests = {name: file_digest(file) for name, file in files.items()}
        found = [_first_fingerprint(manifest, digests, names)]
        if had_noise:
            found.append(_second_fingerprint(manifest, digests))
        memo.write_bytes(" ".join(found).encode())
    first, *second = memo.read_bytes().decode().split()
    if first_too:
        return [first, *second]
    return second
