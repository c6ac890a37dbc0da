"""From what a user typed to a prepared graph on this host."""

import os
import tempfile
from pathlib import Path

from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.progress import stage, track
from scalegcl.base.strict import heed
from scalegcl.graph.builder import check_target, commit, is_upgrade, staging, write_store
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.machine.host import Host
from scalegcl.sources import ogb, pyg, synthetic
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables.spec import Tables, TableSet
from scalegcl.storage.cache import Cache
from scalegcl.storage.checksums import damaged, matches
from scalegcl.storage.location import Location, is_url
from scalegcl.storage.manifests import GRAPH

CUSTOMERS = "synthetic:customers"
NAMES = (*ogb.NAMES, *pyg.FOLDERS, *synthetic.SPECS, CUSTOMERS)


def is_named(source: str) -> bool:
    """Whether this is a known graph's name. A name wins over a folder of that name; write ./cora for the folder."""
    return source.lower() in map(str.lower, NAMES) or synthetic.is_generated(source)


def is_graph_file(source: str) -> bool:
    """Whether this is a GRAPH.toml."""
    return source.lower().endswith(".toml") and Location(source).is_file()


def data_root(given: str | None) -> Path | None:
    """The folder of raw data sets: the given one, or else `SCALEGCL_DATA`."""
    root = given or os.environ.get("SCALEGCL_DATA")
    if root and is_url(root):
        raise InputError(f"--data-root {root} must be a folder. Prepare the graph once, and give its URL as SOURCE.")
    if root:
        return Path(root).expanduser().absolute()
    return None


def table_set(source: str | Tables) -> TableSet:
    """The tables that `prepare`'s options name, or a GRAPH.toml."""
    from scalegcl.sources.tables.graph_toml import read_graph_toml

    if isinstance(source, Tables):
        return TableSet(Location(source.edges).name, [source])
    return read_graph_toml(Location(source))


def find(source: str | Tables, root: str | None = None) -> Origin | Location:
    """The origin of a named graph, or the place of a prepared one."""
    if isinstance(source, Tables) or is_graph_file(source):
        from scalegcl.sources.tables import source as tables  # DuckDB is loaded only for tables.

        return tables.find(table_set(source))
    name = source.lower()
    if name in pyg.FOLDERS:
        return pyg.find(name, data_root(root))
    for known in ogb.NAMES:
        if name == known.lower():
            return ogb.find(known, data_root(root))
    if name == CUSTOMERS:
        from scalegcl.sources import customers

        return customers.find(name)
    if is_named(source):
        return synthetic.find(source)
    location = Location(source)
    if not location.exists():
        if "/" in source:
            advice = "Check the path."
        else:
            advice = suggestion(source, NAMES)
        raise InputError(f"{source} is neither a known graph nor a folder. {advice}")
    if location.is_file():
        return find(Tables(str(location)))
    if not (location / MANIFEST).exists():
        raise InputError(
            f"{source} is not a prepared graph: it has no {MANIFEST}. Make one with scalegcl prepare --edges FILE."
        )
    return location


def cached_at(found: Origin | Location) -> Path:
    """Where this host keeps the graph, once it is prepared."""
    if isinstance(found, Origin):
        return Cache.GRAPHS.entry(GRAPH.version, found.key())
    if not found.remote:
        return Path(found)
    manifest = GRAPH.read(found / MANIFEST)
    return Cache.GRAPHS.entry(manifest)


def is_built(folder: Path) -> bool:
    """Whether the folder holds a finished store."""
    manifest = Location(folder / MANIFEST)
    return manifest.exists() and not GRAPH.is_damaged(manifest)


def _copy(source: Location, target: Location, overwrite: bool) -> None:
    manifest = GRAPH.read(source / MANIFEST)
    assert manifest is not None
    with track("Copying the graph", sum(manifest["files"].values()), "bytes") as meter:

        def place(name: str) -> None:
            (source / name).copy_to(target / name)
            expected = manifest.get("checksums", {}).get(name)
            if expected and not target.remote and not matches(target / name, expected):
                raise damaged(source / name, "Prepare the graph again, or wait for the job that is doing so")
            meter.advance(manifest["files"][name])

        commit(manifest, target, overwrite, place)


def _build(origin: Origin, work: Path, host: Host, overwrite: bool = False) -> Graph:
    with stage("Reading the graph"), tempfile.TemporaryDirectory() as folder:
        # DuckDB reads a path as a pattern, and Arrow takes only UTF-8, so a source knows the folder by a plain name.
        alias = Path(folder, "work")
        alias.symlink_to(work)
        return write_store(origin.read(alias, host), work, host, overwrite)


def load(found: Origin | Location, host: Host) -> Graph:
    """Open the graph. The first time that this host sees its content, build or copy it into the cache."""
    folder = cached_at(found)
    if (isinstance(found, Origin) or found.remote) and not is_built(folder):
        with staging(folder) as work:
            if is_built(folder):
                pass  # Another worker made it while we waited.
            elif isinstance(found, Origin):
                _build(found, work, host, overwrite=True)
            else:
                _copy(found, Location(folder), overwrite=True)
    return Graph(folder)


def prepare(found: Origin | Location, out: Location, host: Host, overwrite: bool) -> Graph:
    """Write the graph to a folder or URL of the user's choice."""
    check_target(out)
    if isinstance(found, Origin) and not out.remote:
        with staging(Path(out)) as work:
            return _build(found, work, host, overwrite)
    graph = load(found, host)
    graph.check()
    heed(graph.manifest["notes"].get("warnings", []))
    overwrite = overwrite or is_upgrade(graph, out, host)
    if out.remote:
        _copy(Location(graph.folder), out, overwrite)
    elif Path(out).resolve() != graph.folder.resolve():
        with staging(Path(out)):
            _copy(Location(graph.folder), out, overwrite)
    return graph
