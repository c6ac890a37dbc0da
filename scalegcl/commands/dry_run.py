"""`scalegcl prepare --dry-run`."""

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.machine.host import host_share
from scalegcl.sources.prepare import is_graph_file, table_set
from scalegcl.sources.tables.source import reading_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import temporary_folder, using_cache


@using_cache()
def reading(source: str | Tables, overrides: config.Tree) -> str:
    """How these tables would be read, as a GRAPH.toml."""
    if not isinstance(source, Tables) and not is_graph_file(source):
        raise InputError("--dry-run says how tables would be read. Give --edges FILE, or a GRAPH.toml.")
    with temporary_folder() as work:
        return reading_of(table_set(source), work, host_share(config.resources_of(overrides), 1))
