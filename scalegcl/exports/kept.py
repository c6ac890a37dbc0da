"""The rows of a run's export that scoring reads. They are kept as it is written, so it is never read back."""

from typing import IO

import numpy as np
import torch
from torch import Tensor

from scalegcl.inference.tiles import Span
from scalegcl.kernels import cpu
from scalegcl.kernels.mapped import as_tensor
from scalegcl.machine.device import HOST
from scalegcl.storage import spill
from scalegcl.storage.cache import temporary_file
from scalegcl.storage.exports import blocks_of, finished_manifest, open_array
from scalegcl.storage.location import Location
from scalegcl.storage.npy import raw


class KeptRows:
    """The vectors of `nodes`, which are in ascending order."""

    def __init__(self, nodes: np.ndarray, total: int, export: Location) -> None:
        self.nodes = nodes
        self.export = export
        self._is_whole_file = len(nodes) == total and not export.remote
        self._file: IO[bytes] | None = None
        self._values: np.ndarray | None = None

    def offer(self, block: Span, rows: np.ndarray) -> None:
        """Keep the wanted rows of the export's next block."""
        if self._is_whole_file:
            return
        self._file = self._file or temporary_file()
        low, high = np.searchsorted(self.nodes, block)
        self._file.write(raw(rows[self.nodes[low:high] - block[0]]))

    def _scan(self) -> None:
        """Read the export once, if this process did not write it."""
        start = 0
        for ids, read in blocks_of(self.export, 2**23):
            self.offer((start, start + len(ids)), read())
            start += len(ids)

    def _opened(self) -> np.ndarray:
        if self._is_whole_file:
            return open_array(self.export)
        if self._file is None:
            self._scan()
        assert self._file is not None
        manifest = finished_manifest(self.export)
        with self._file:
            return spill.mapped(self._file, manifest["precision"]).reshape(-1, manifest["width"])

    def __call__(self, nodes: np.ndarray) -> Tensor:
        if self._values is None:
            self._values = self._opened()
        values = as_tensor(self._values)
        places = torch.from_numpy(spill.places_among(self.nodes, nodes))
        out = cpu.empty((len(nodes), values.shape[1]), values.dtype, HOST)
        return torch.index_select(values, 0, places, out=out).float()
