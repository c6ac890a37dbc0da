"""Synthetic tables at scale: the seconds and the peak memory of `prepare`, and of a short run on what it made."""

import argparse
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import PeakMemory, save, timed

from scalegcl import api, config
from scalegcl.base.parallel import spans
from scalegcl.base.sizes import human
from scalegcl.cli.printing import table
from scalegcl.machine.allocator import release_memory
from scalegcl.pipeline.job import EmbedJob, PrepareJob, TrainJob
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.npy import header, raw

RNG = np.random.default_rng(0)


def _edges(path: Path, rows: int, nodes: int, weighted: bool) -> str:
    names = ["source", "target", "weight"][: 2 + weighted]
    with pq.ParquetWriter(path, pa.schema([(name, pa.int64()) for name in names])) as writer:
        for start, stop in spans(rows, 2**20):
            ends = (RNG.random((2, stop - start)) ** 2 * nodes).astype(np.int64)
            writer.write_table(pa.table([*ends, RNG.integers(1, 6, stop - start)][: len(names)], names))
    return str(path)


def typed(folder: Path, rows: int) -> Tables:
    """Weighted edges between two types, each with a node for every 20 rows."""
    return Tables(_edges(folder / "edges.parquet", rows, rows // 20, True), source_type="user", target_type="item")


def sparse(folder: Path, nodes: int) -> Tables:
    """100,000 feature columns, of which each node has 30, and two edges a node."""
    with zipfile.ZipFile(folder / "x.npz", "w") as archive:  # As save_npz writes it, but a piece at a time.
        for name, value in {"format": b"csr", "shape": (nodes, 100_000), "indptr": np.arange(nodes + 1) * 30}.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, value)
        for name, kind in {"indices": np.int32, "data": np.float32}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                file.write(header((30 * nodes,), kind))
                for start, stop in spans(nodes, 2**18):
                    columns = np.arange(30) * 3333 + RNG.random((stop - start, 30)) ** 3 * 3333
                    file.write(raw((columns if name == "indices" else np.ones_like(columns)).astype(kind)))
    return Tables(_edges(folder / "edges.parquet", 2 * nodes, nodes, False), features=str(folder / "x.npz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["typed", "sparse"])
    parser.add_argument("sizes", nargs="+", type=float, help="millions of edge rows, or of nodes for sparse")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--stages", default="prepare")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/tables.json"))
    options = parser.parse_args()
    rows = []
    overrides = config.gather(None, ["train.max_steps=10", *options.set], memory=options.memory)
    for size in (0.01, *options.sizes):  # The first loads the libraries.
        with tempfile.TemporaryDirectory() as work:
            tables = {"typed": typed, "sparse": sparse}[options.kind](Path(work), int(size * 1e6))
            jobs = {
                "prepare": PrepareJob(f"{work}/graph", tables, None, overrides),
                "train": TrainJob(f"{work}/run", f"{work}/graph", None, overrides),
                "embed": EmbedJob(f"{work}/run", overrides=overrides),
            }
            for stage in options.stages.split(","):
                release_memory()
                with PeakMemory() as memory:
                    seconds = timed(partial(api.perform, jobs[stage]))
                if size in options.sizes:
                    rows += [[size, stage, round(seconds, 1), human(memory.peak)]]
    table(["Millions", "stage", "seconds", "peak RAM"], rows)
    save(options.out, {"rows": rows})


if __name__ == "__main__":
    main()
