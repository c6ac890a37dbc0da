"""An export as Python objects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from scalegcl.base.errors import InputError, explained
from scalegcl.storage.exports import NpyFiles, finished_manifest, manifest_at, open_array, shard_blocks
from scalegcl.storage.ids import type_named
from scalegcl.storage.location import Location, PathLike

if TYPE_CHECKING:  # Loading needs neither.
    import pandas
    import torch


@dataclass(frozen=True)
class Embeddings:
    """A graph's vectors, with their ids.

    Row i of `vectors` belongs to `ids[i]`. `manifest` says which model and graph made them.

    >>> import scalegcl
    >>> embeddings = scalegcl.embed("demo@0.05", epochs=0)
    >>> embeddings.ids[:3].tolist(), len(embeddings.vectors)
    ([0, 1, 2], 250)
    """

    ids: np.ndarray
    vectors: np.ndarray
    manifest: dict[str, Any]

    @property
    def types(self) -> np.ndarray | None:
        """Each row's node type, if the graph has types.

        >>> import pandas as pd, scalegcl
        >>> orders = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 2]})
        >>> embeddings = scalegcl.embed(orders, source_type="user", target_type="item")
        >>> embeddings.types.tolist()
        ['item', 'item', 'user', 'user']
        """
        kinds = self.manifest.get("types")
        if kinds:
            return np.repeat([kind["name"] for kind in kinds], [kind["stop"] - kind["start"] for kind in kinds])
        return None

    def of_type(self, name: str) -> "Embeddings":
        """The embeddings of one type of node.

        >>> import pandas as pd, scalegcl
        >>> orders = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 2]})
        >>> embeddings = scalegcl.embed(orders, source_type="user", target_type="item")
        >>> embeddings.of_type("user").ids.tolist()
        [1, 2]
        """
        kind = type_named(self.manifest.get("types", []), name, "The export")
        ids, vectors = (each[kind["start"] : kind["stop"]] for each in (self.ids, self.vectors))
        if kind["integer_ids"] and ids.dtype.kind == "U":
            ids = ids.astype(np.int64)
        return Embeddings(
            ids, vectors, self.manifest | {"rows": len(ids), "types": [kind | {"start": 0, "stop": len(ids)}]}
        )

    def to_tensor(self) -> "torch.Tensor":
        """A copy of the vectors, as a torch tensor.

        >>> import scalegcl
        >>> embeddings = scalegcl.embed("demo@0.05", epochs=0)
        >>> embeddings.to_tensor().dtype
        torch.float32
        """
        import torch

        return torch.from_numpy(np.array(self.vectors))

    def to_dataframe(self) -> "pandas.DataFrame":
        """A copy, with a column for each value. Its index is `id`, or `type` and `id`.

        >>> import scalegcl
        >>> embeddings = scalegcl.embed("demo@0.05", epochs=0)
        >>> bool((embeddings.to_dataframe().loc[7] == embeddings.vectors[7]).all())
        True
        """
        import pandas

        index = pandas.Index(np.array(self.ids), name="id")
        types = self.types
        if types is not None:
            index = pandas.MultiIndex.from_arrays([types, index], names=["type", "id"])
        return pandas.DataFrame(np.array(self.vectors), index)


def load_embeddings(path: PathLike, type: str | None = None) -> Embeddings:
    """Open a run's or an export's embeddings. Local .npy files are mapped, and others are read whole.

    Args:
        path: A run's folder, an .npy file or a Parquet export, here or at a URL.
        type: The only type of node to give.

    Raises:
        InputError: There is no finished export there, or it is damaged.

    >>> import scalegcl
    >>> _ = scalegcl.run("demo@0.05", "runs/demo", epochs=1, controls=False)
    >>> len(scalegcl.load_embeddings("runs/demo").vectors)
    250
    """
    with explained():
        location = Location(path)
        manifest = manifest_at(location)
        files = NpyFiles.at(location)
        if "shards" in manifest:
            blocks = []
            vectors = np.empty((manifest["rows"], manifest["width"]), manifest["precision"])
            done = 0
            for block, read in shard_blocks(location, manifest, max(1, 2**23 // manifest["width"])):
                vectors[done : done + len(block)] = read()
                blocks.append(block)
                done += len(block)
            if blocks:
                ids = np.concatenate(blocks)
            else:
                ids = np.empty(0, np.int64)
        else:
            ids = open_array(files.ids)
            vectors = open_array(files.vectors)
        if finished_manifest(location) != manifest:  # The ids might be one export's, and the vectors another's.
            raise InputError(f"The export in {location} was replaced while it was being read. Load it again.")
        whole = Embeddings(ids, vectors, dict(manifest))
        if type is None:
            return whole
        return whole.of_type(type)
