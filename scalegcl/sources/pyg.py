"""The five small graphs, through PyG's data set classes."""

import contextlib
import io
import shutil
from pathlib import Path
from typing import Any

from scalegcl.base.errors import InputError, first_line
from scalegcl.graph.source import Source
from scalegcl.machine.host import Host
from scalegcl.sources.download import download, find_or_fetch, require
from scalegcl.sources.origin import Origin, content_key

FOLDERS = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed", "photo": "Photo", "computers": "Computers"}
_AMAZON = ("photo", "computers")
_PLANETOID_PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")


def _loader(name: str) -> Any:
    from torch_geometric.datasets import Amazon, Planetoid

    return Amazon if name in _AMAZON else Planetoid


def _raw_files(name: str, root: Path | None) -> list[Path]:
    if name in _AMAZON:
        files = [f"amazon_electronics_{name}.npz"]
    else:
        files = [f"ind.{name}.{part}" for part in _PLANETOID_PARTS]

    def fetch(work: Path) -> Path:
        for file in files:
            download(f"{_loader(name).url.rstrip('/')}/{file}", work / "raw" / file)
        return work

    def by_hand(folder: Path) -> str:
        return f"Put {', '.join(files)} from {_loader(name).url} in {folder / 'raw'}."

    # PyG names the folder as its user spelled the data set.
    spelled = []
    if root:
        spelled = [path.name for path in sorted(root.glob("*")) if path.name.lower() == name]
    folder = find_or_fetch([*spelled, FOLDERS[name]][0], root, fetch, by_hand)
    paths = [folder / "raw" / file for file in files]
    if all(path.is_file() for path in paths):
        return paths
    return require(paths, by_hand(folder))


def find(name: str, root: Path | None) -> Origin:
    """The origin of one of these graphs."""

    def read(work: Path, _: Host) -> Source:
        # PyG writes processed/ beside the raw files, and the data root may be read-only.
        files = _raw_files(name, root)
        copy = work / FOLDERS[name] / "raw"
        copy.mkdir(parents=True)
        for path in files:
            shutil.copyfile(path, copy / path.name)
        loader = _loader(name)
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                data = loader(str(work), FOLDERS[name])[0]
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            cause = f"a file is truncated or damaged ({first_line(error)})"
            raise InputError(f"PyG cannot read {files[0].parent}: {cause}. Download it again.") from error
        from scalegcl.sources.pyg_data import read_data

        source = read_data(data, name, str(files[0].parent))
        source.recipe = name
        return source

    return Origin(lambda: content_key(name, _raw_files(name, root)), read)
