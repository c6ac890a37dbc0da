"""From a set of tables to a join in which every type's nodes are numbered."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from scalegcl.base.errors import InputError, suggestion
from scalegcl.columns.names import words
from scalegcl.machine.host import Host
from scalegcl.sources.tables import graph_files
from scalegcl.sources.tables.edges import Edges, id_space, stage_edges
from scalegcl.sources.tables.features import FeatureFile, of_columns
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.id_checks import check_ids, check_two_kinds
from scalegcl.sources.tables.join import Join
from scalegcl.sources.tables.node_roles import id_column
from scalegcl.sources.tables.nodes import stage_nodes
from scalegcl.sources.tables.spec import Tables, TableSet
from scalegcl.sources.tables.table import Table
from scalegcl.storage.location import Location


def _check_options(spec: Tables) -> None:
    needs_nodes: dict[str, object] = {"--label-column": spec.label_column, "--split-column": spec.split_column}
    if not spec.features:
        needs_nodes |= {
            "--id-column": spec.id_column,
            "--feature-columns": spec.feature_columns,
            "--encode": spec.encode,
        }
    if not spec.nodes and (option := next(filter(needs_nodes.get, needs_nodes), None)):
        raise InputError(f"{option} names a column of the node table. Give that table with --nodes.")


def _one_spelling(edges: list[Edges]) -> list[Edges]:
    """User and user are one type."""
    first: dict[str, str] = {}
    spelled = [
        tuple(kind and first.setdefault(kind.strip().casefold(), kind.strip()) for kind in each.types) for each in edges
    ]
    return [replace(each, types=(source, target)) for each, (source, target) in zip(edges, spelled, strict=True)]


def _type_of(spec: Tables, kinds: list[str]) -> str | None:
    """The type that a node table describes: as the user says, or else as its ids' header or its file's name does."""
    path, known = spec.nodes or spec.features or spec.add_features or "", {kind.casefold(): kind for kind in kinds}
    if spec.node_type:
        if spec.node_type.strip().casefold() not in known:
            advice = suggestion(spec.node_type, kinds) if kinds else "Give the edges a source type and a target type."
            raise InputError(f"{path} is of the type {spec.node_type}, which no edge table has. {advice}")
        return known[spec.node_type.strip().casefold()]
    if len(kinds) < 2:
        return kinds[0] if kinds else None
    names = [Location(path).name]
    if spec.nodes and (table := Table(path, spec, [spec.id_column], narrowest=1)).names:
        names.insert(0, table.names[id_column(table, spec.id_column)])
    for name in names:
        said = {(id_space(name) or "").casefold(), *words(name), *(word.removesuffix("s") for word in words(name))}
        if len(found := said & known.keys()) == 1:
            return known[found.pop()]
    raise InputError(
        f"{path} may describe the nodes of {' or of '.join(kinds)}. "
        "Say which with --node-type, or with type in a GRAPH.toml."
    )


def _is_one_table_for_all(spec: Tables, edges: Edges) -> bool:
    """Whether types that only a Neo4j header gives come with a node table that names none of them."""
    if spec.source_type or spec.node_type or not (spec.nodes or spec.features) or not edges.keyed.table:
        return False
    spaces = [id_space(edges.keyed.table.names[end]) for end in edges.keyed.id_columns]
    return all(spaces) and not (spec.nodes and any(map(id_space, Table(spec.nodes, spec, [], narrowest=1).names)))


def _number(join: Join, spec: Tables, listed: pa.Table | None, work: Path, host: Host) -> None:
    """`listed` are the nodes that a graph file has of its own."""
    if spec.add_features and not (spec.nodes or spec.features):
        spec = replace(spec, features=spec.add_features, add_features=None)
    _check_options(spec)
    work.mkdir()
    nodes, matrices, prefix = None, [], f"{spec.node_type.casefold()}." if spec.node_type else ""
    if spec.nodes:
        ends = {each for edges in join.tables for each in edges.some_ids(spec.node_type)}
        own = None if spec.features else prefix
        nodes, columns = stage_nodes(
            spec.nodes, spec, work / "nodes.parquet", is_node_table=True, prefix=own, loaded=listed, ends=ends
        )
        matrices.append(of_columns(nodes, columns, spec.node_type))
    if spec.features:
        matrices.append(FeatureFile(Location(spec.features), spec, work / "features", host.memory, prefix).read())
    if spec.add_features:  # The options that name columns are the node table's.
        bare = replace(spec, id_column=None, feature_columns=(), ignore_columns=(), encode=())
        matrices.append(
            FeatureFile(Location(spec.add_features), bare, work / "added", host.memory, f"{prefix}added ").read()
        )
    numbering = join.number(spec, nodes, [matrix for matrix in matrices if matrix])
    is_settled = spec.id_spelling or any(each.columns.spec.id_spelling for each in join.tables)
    if not is_settled and listed is None:
        check_ids(numbering)


def _for_nodes(spec: Tables, edges: Edges) -> Tables:
    """An edge table's options, less those that it has used up. Neo4j's APOC puts the nodes in the same file."""
    spec = replace(spec, encode=tuple(entry for entry in spec.encode if entry not in edges.encoded))
    if edges.columns.table.holds_both and not spec.nodes:
        return replace(spec, nodes=spec.edges)
    return spec


def stage(tables: TableSet, work: Path, host: Host, loaded: WholeGraph | None = None) -> Join:
    """`loaded` stands for the file of the only edge table."""
    wholes = [loaded or graph_files.read(spec, host.memory) for spec in tables.edges]
    alone, places = len(wholes) == 1, enumerate(zip(tables.edges, wholes, strict=True))
    edges = _one_spelling([stage_edges(spec, work / f"edges{i}.parquet", whole, alone) for i, (spec, whole) in places])
    specs = [_for_nodes(spec, each) for spec, each in zip(tables.edges, edges, strict=True)]
    tables = replace(tables, edges=specs)
    if alone and not tables.nodes and _is_one_table_for_all(tables.edges[0], edges[0]):
        edges = [replace(edges[0], types=(None, None))]
    kinds = sorted({kind for each in edges for kind in each.types if kind}, key=str.casefold)
    if kinds and (untyped := next((each for each in edges if None in each.types), None)):
        raise InputError(f"{untyped.keyed.name} needs a source_type and a target_type, since other tables have types.")
    given: dict[str | None, Tables] = {}
    for spec in (*tables.nodes, *tables.edges):
        if spec.nodes or spec.features or spec.add_features:
            if (kind := _type_of(spec, kinds)) in given:
                raise InputError(
                    f"{tables.name} has two tables for {kind or 'the nodes'}. Give their rows as one folder of parts, "
                    "or the second one's columns as add_features."
                )
            given[kind] = spec
    join = Join(edges, work, host)
    for number, kind in enumerate(kinds or [None]):
        home, side = next((i, each.types.index(kind)) for i, each in enumerate(edges) if kind in each.types)
        whole, spec = (
            wholes[home] if alone else None,
            given.get(kind) or _without_node_options(tables.edges[home], kind),
        )
        listed = whole.nodes[side] if whole and side < len(whole.nodes) and not spec.nodes else None
        spec = replace(spec, node_type=kind, nodes=spec.nodes if listed is None else tables.edges[home].edges)
        said = {own.unknown_ids for own, each in zip(tables.edges, edges, strict=True) if kind in each.types}
        if spec.unknown_ids == "error" and len(said) == 1:  # It may be said of the edges as well as of the nodes.
            spec = replace(spec, unknown_ids=said.pop())
        _number(join, spec, listed, work / f"type{number}", host)
    if kinds and not given and alone and not (wholes[0] and wholes[0].nodes):
        _check_options(tables.edges[0])
    check_two_kinds(join)
    return join


def _without_node_options(spec: Tables, kind: str | None) -> Tables:
    """For a type that has no table of its own."""
    return spec if kind is None else Tables(spec.edges)
