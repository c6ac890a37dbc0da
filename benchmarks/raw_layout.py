"""Write a synthetic graph in papers100M's raw layout, to measure `prepare` on deflated archives."""

import argparse
import gzip
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scalegcl.graph.source import SPLITS
from scalegcl.sources import synthetic
from scalegcl.storage.npy import header, raw


def add(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], dtype: str, chunks: Iterable[np.ndarray]) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        member.write(header(shape, dtype))
        for chunk in chunks:
            member.write(raw(chunk.astype(dtype, copy=False)))


def write_raw(name: str, root: Path) -> None:
    source = synthetic.generate(name, synthetic.parse(name), threads=1)
    folder = root / "ogbn_papers100M"
    for part in ("raw", "split/time"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "raw/data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        ends = (chunk[side] for side in (0, 1) for chunk in source.edges())
        add(archive, "edge_index", (2, source.num_edges), "i8", ends)
        add(archive, "node_feat", (source.num_nodes, source.num_features), "f4", source.features())
    with zipfile.ZipFile(folder / "raw/node-label.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        labels = (np.where(chunk < 0, np.nan, chunk) for chunk in source.labels())
        add(archive, "node_label", (source.num_nodes, 1), "f4", labels)
    split = np.concatenate(list(source.split()))
    for part, code in SPLITS.items():
        with gzip.open(folder / f"split/time/{part}.csv.gz", "wt") as file:
            np.savetxt(file, np.flatnonzero(split == code), fmt="%d")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="such as synthetic:papers100M@0.1")
    parser.add_argument("root", type=Path, help="the data root to write")
    options = parser.parse_args()
    write_raw(options.source, options.root)
