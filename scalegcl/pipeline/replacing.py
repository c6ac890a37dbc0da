"""Replacing a run. The new one is built beside it and swapped in at the end, so a job that fails changes nothing.

Files are linked and not moved, so the replacement is whole until the swap has ended, and a killed swap is done again.
"""

from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.schedule import STAGES
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.storage.checksums import trust
from scalegcl.storage.exports import parts_of
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT, RUN
from scalegcl.storage.run_files import MANIFEST


def _files(run: RunFolder) -> list[Location]:
    """A run's files without its manifest. The export's own manifest comes after its vectors."""
    return [run.config, *(file for stage in STAGES for file in stage(run).files)]


def _link(source: RunFolder, target: RunFolder) -> None:
    for file in _files(source):
        if file.exists():
            file.link_to(target.root / file.name)


def discard(replacement: RunFolder) -> None:
    """Remove a replacement. Its manifest goes first, so that what a kill leaves is not taken for a run."""
    (replacement.root / MANIFEST).remove()
    replacement.root.remove()


def begin_replacement(run: RunFolder, identity: str, afresh: bool) -> None:
    """Make way for the replacement that has this identity. Unless it starts afresh, it starts as a copy of the run."""
    replacement = run.replacement
    discard(replacement)
    if not afresh:
        _link(run, replacement)
        RUN.write(replacement.root / MANIFEST, run.started() | {"restart": identity})


def swap(run: RunFolder) -> None:
    """Put the finished replacement in the run's place."""
    replacement = run.replacement
    export = Embed(run).export
    run.update(model=None, clearing=True, checksums={}, swapping=True)
    for file in (file for stage in STAGES for file in stage(run).stale_files):
        file.remove()
    exported = EXPORT.read(Embed(replacement).export.manifest)
    if exported:
        EXPORT.write(export.manifest, exported | {"complete": False})
    _link(replacement, run)
    RUN.write(run.root / MANIFEST, replacement.started())
    discard(replacement)
    for part in parts_of(export.vectors, exported) if exported else ():
        if part.checksum:
            trust(part.file, part.checksum)


def finish_any_swap(run: RunFolder) -> None:
    """Finish a swap that a kill has cut short."""
    if (run.manifest() or {}).get("swapping"):
        swap(run)
