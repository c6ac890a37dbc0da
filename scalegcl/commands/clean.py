"""`scalegcl clean`: free what finished runs and the cache no longer need."""

import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from scalegcl import config
from scalegcl.base.errors import Damaged, InputError
from scalegcl.graph import store
from scalegcl.graph.builder import STAGING
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.locking import Taken, exclusive
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.pipeline.stages.train import Train
from scalegcl.sources.objects import NAMES
from scalegcl.storage import run_files
from scalegcl.storage.cache import Cache, cache_alone, cache_root, downloads_folder
from scalegcl.storage.location import PARTIAL, Location
from scalegcl.storage.manifests import GRAPH

# The cache may be a folder that holds other things too, so only names like this are ours to remove.
ENTRY = re.compile(r"[0-9a-f]{32}(\.json)?")


@dataclass
class Sweep:
    """What one cleaning has freed, and what it has kept."""

    freed: bool  # or only listed
    items: list[dict[str, Any]] = field(default_factory=list)
    kept: list[dict[str, str]] = field(default_factory=list)

    def keep(self, path: Location, reason: str) -> None:
        """Note that something stays, and why."""
        self.kept.append({"path": str(path), "reason": reason})

    def free(self, shown: Location, paths: list[Location]) -> None:
        """List these paths under one name, and remove them unless this is a dry run."""
        paths = [path for path in paths if path.exists()]
        if paths:
            self.items.append({"path": str(shown), "bytes": sum(path.fs.du(path.url) for path in paths)})
        for path in paths if self.freed else ():
            # Its manifest goes first, so that what a kill leaves is known for unfinished, and is built again.
            if not path.is_file() and (path / store.MANIFEST).exists():
                (path / STAGING / "committing").write_bytes(b"")
                (path / store.MANIFEST).remove()
            path.remove()


def _clean_run(run: RunFolder, sweep: Sweep) -> None:
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(run.root, WorkerGroup()))
        except Taken:
            return sweep.keep(run.root, "a job is using it")
        manifest = run.started()
        train = Train(run)
        settings = config.resume(manifest["settings"], {})
        if not train.is_current(settings) or manifest["restart"]:
            return sweep.keep(run.root, "it has not finished, and its command will resume it")
        if run.replacement.root.exists():
            sweep.keep(run.replacement.root, "it is to replace the run, and its command will resume it")
        if sweep.freed and train.checkpoint.exists():
            run_files.forget(run.root, train.checkpoint)
        spare = [train.checkpoint, *(run.root / name for name in run.root.names() if _is_leftover(name))]
        if Embed(run).is_current(settings):  # Until then, inference can go on from its tiles.
            spare.append(run.scratch)
        for path in spare:
            sweep.free(path, [path])
    return None


def _is_leftover(name: str) -> bool:
    """Whether a killed write left this. An export's work folder, which starts with ._, has a lock of its own."""
    return name.startswith(".") and name.endswith(PARTIAL) and not name.startswith("._")


def _is_only_copy(graph: Location) -> bool:
    with suppress(Damaged):
        manifest = GRAPH.read(graph / store.MANIFEST)
        return manifest is not None and manifest["name"] in NAMES
    return False


def _clean_cache(sweep: Sweep) -> None:
    root = Location(cache_root())
    with cache_alone() as alone:
        if not alone:
            return sweep.keep(root, "a job is using it")
        for section in (Location(each.folder) for each in Cache):
            entries = [section / name for name in section.names() if ENTRY.fullmatch(name)]
            only = [each for each in entries if section.name == Cache.GRAPHS and _is_only_copy(each)]
            if only:
                sweep.keep(section, f"{len(only):,} made from Python objects, which their runs could not make again")
            sweep.free(section, [each for each in entries if each not in only])
        if downloads_folder().exists():
            sweep.keep(Location(downloads_folder()), "downloaded data sets")
    return None


def clean(runs: Location | None, cache: bool, frees: bool) -> dict[str, Any]:
    """Clean a run or a folder of runs, the cache, or both. Without `frees`, only list what would go."""
    sweep = Sweep(frees)
    if runs:
        folders = [runs, *(runs / name for name in runs.names())]
        found = [each for each in folders if run_files.is_run(each)]
        if not found:
            raise InputError(f"{runs} is neither a run nor a folder of runs. Check the path.")
        for folder in found:
            try:
                _clean_run(RunFolder(folder.url), sweep)
            except InputError as error:
                if folder == runs:
                    raise
                sweep.keep(folder, f"it cannot be read: {error}")
    if cache:
        _clean_cache(sweep)
    return vars(sweep) | {"bytes": sum(each["bytes"] for each in sweep.items)}
