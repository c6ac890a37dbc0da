"""Numbering the nodes, and joining edges, labels and features to them. DuckDB spills what outgrows its memory.

A type's nodes are numbered in the order of their ids, so the order of the rows never matters. No user's text is ever
part of a query: the staged files have our own column names.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.machine.host import Host
from scalegcl.sources.tables.edges import Edges
from scalegcl.sources.tables.features import Matrix
from scalegcl.sources.tables.keyed import Keyed
from scalegcl.sources.tables.labels import LISTED, MAX_CLASSES, Classes, classes_of
from scalegcl.sources.tables.spec import Tables

LEAST_MEMORY, MEMORY_PER_THREAD = 128 * 2**20, 256 * 2**20
ROWS = 2**17
MOST_LISTS = 2**20  # distinct lists of classes
_IS_INTEGER = "coalesce(TRY_CAST({0} AS BIGINT)::VARCHAR = {0}, false)"  # 7 is, and 007 and 7.0 are not


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        raise InputError(f"The join failed: {first_line(error)}. Raise --memory, or free some disk.") from error


class _Queries:
    db: duckdb.DuckDBPyConnection

    def _run(self, query: str, *values: str) -> list[Any]:
        with _explained():
            return self.db.execute(query, values).fetchall()

    def _one(self, query: str, *values: str) -> Any:
        return next(iter(self._run(query, *values)), None)

    def _stream(self, query: str, rows: int = ROWS) -> Iterator[pa.RecordBatch]:
        with _explained():
            yield from self.db.sql(query).to_arrow_reader(rows)


class Join(_Queries):
    def __init__(self, edges: Sequence[Edges], work: Path, host: Host) -> None:
        memory = max(host.memory // 2, LEAST_MEMORY)
        options: dict[str, Any] = {"memory_limit": f"{memory}B", "temp_directory": str(work / "spill")}
        options |= {
            "threads": max(1, min(host.threads, memory // MEMORY_PER_THREAD)),
            "autoinstall_known_extensions": False,
        }
        self.tables, self.db = edges, duckdb.connect(config=options)
        self.types: dict[str | None, Numbering] = {}
        self._run("SET enable_progress_bar = false")
        for number, each in enumerate(edges):
            self.db.read_parquet(str(each.keyed.path)).create_view(f"edges{number}")

    def number(self, spec: Tables, nodes: Keyed | None, matrices: Sequence[Matrix]) -> "Numbering":
        """The next type's nodes."""
        self.types[spec.node_type] = Numbering(self, spec, nodes, matrices)
        return self.types[spec.node_type]

    def rows(self, table: int, columns: Sequence[str] = ()) -> Iterator[list[np.ndarray]]:
        """An edge table's ends as nodes, and some of its staged columns."""
        a, b = (self.types[kind] for kind in self.tables[table].types)
        query = (
            f"SELECT {', '.join([f'a.node + {a.start}', f'b.node + {b.start}', *columns])} FROM edges{table} "
            f"JOIN {a.schema}.numbered a ON source = a.id JOIN {b.schema}.numbered b ON target = b.id"
        )
        return ([column.to_numpy(zero_copy_only=False) for column in batch.columns] for batch in self._stream(query))

    def shared_by_both_ends(self, table: int) -> int:
        query = f"SELECT source FROM edges{table} INTERSECT SELECT target FROM edges{table}"
        return self._one(f"SELECT count(*) FROM ({query})")[0]


class Numbering(_Queries):
    """One type's nodes. Its tables are in a schema of its own."""

    num_nodes: int

    def __init__(self, join: Join, spec: Tables, nodes: Keyed | None, matrices: Sequence[Matrix]) -> None:
        self.spec, self.nodes, self.matrices, self.edges = spec, nodes, matrices, join.tables
        self.start: int = sum(each.num_nodes for each in join.types.values())
        self.db, self.schema = join.db.cursor(), f"type{len(join.types)}"
        self._run(f"CREATE SCHEMA {self.schema}; USE {self.schema}; SET enable_progress_bar = false")
        ends = [
            f"SELECT {end} AS id, {number} AS file, part, line, {side} AS side FROM main.edges{number}"
            for number, each in enumerate(join.tables)
            for side, end in enumerate(("source", "target"))
            if each.types[side] == spec.node_type
        ]
        self._run(f"CREATE VIEW ends AS {' UNION ALL '.join(ends)}")
        if nodes:
            self._load("nodes", nodes)
        for number, matrix in enumerate(matrices):
            self._load_features(f"features{number}", matrix)
        listers = ["nodes"] * bool(nodes) + [f"features{number}" for number in range(len(matrices))]
        everyone = f"SELECT id FROM {listers[0]}" if listers else "SELECT DISTINCT id FROM ends"
        if listers and spec.unknown_ids == "add":
            everyone = " UNION ".join(f"SELECT id FROM {each}" for each in (*listers, "ends"))
        self._run(f"CREATE TABLE everyone AS {everyone}")
        self.num_nodes, self.integer_ids = self._one(
            f"SELECT count(*), bool_and({_IS_INTEGER.format('id')}) FROM everyone"
        )
        order = "id::BIGINT" if self.integer_ids else "id"
        self._run(f"CREATE TABLE numbered AS SELECT id, row_number() OVER (ORDER BY {order}) - 1 AS node FROM everyone")
        self._run("DROP TABLE everyone")
        if listers and spec.unknown_ids == "error":
            self._check_known()
        for number, matrix in enumerate(matrices if spec.unknown_ids != "add" and spec.fill_missing is None else ()):
            if missing := self._one(
                f"SELECT id FROM numbered ANTI JOIN features{number} USING (id) ORDER BY node LIMIT 1"
            ):
                raise InputError(
                    f"{matrix.name} has no features for node {missing[0]}. Add them, or add --fill-missing 0."
                )

    def _load(self, name: str, keyed: Keyed) -> None:
        self.db.read_parquet(str(keyed.path)).create_view(f"all_{name}")
        firsts = f"SELECT min(position) AS position FROM all_{name} GROUP BY id"
        if self.spec.repeated_ids == "first":
            self._run(f"CREATE VIEW {name} AS SELECT * FROM all_{name} SEMI JOIN ({firsts}) USING (position)")
            return
        if again := self._one(
            f"SELECT id, part, line FROM all_{name} ANTI JOIN ({firsts}) USING (position) ORDER BY position LIMIT 1"
        ):
            raise InputError(
                f"{keyed.at(*again[1:])}: the id {again[0]} is repeated. Remove the row, or add --repeated-ids first."
            )
        self._run(f"CREATE VIEW {name} AS SELECT * FROM all_{name}")

    def _load_features(self, name: str, matrix: Matrix) -> None:
        nodes = self.nodes
        if matrix.keys and matrix.keys is not nodes:
            self._load(name, matrix.keys)
            return
        rows, by = matrix.rows, "table" if matrix.keys else self.spec.feature_rows
        if nodes and by is None:
            fits = f"{_IS_INTEGER.format('id')} AND TRY_CAST(id AS BIGINT) BETWEEN 0 AND {rows - 1}"
            numbers, in_order = self._one(f"SELECT bool_and({fits}), bool_and(id = position::VARCHAR) FROM nodes")
            if numbers and not in_order and nodes.rows == rows:
                raise InputError(
                    f"The rows of {matrix.name} may follow the rows of {nodes.name}, or its ids, and the two orders "
                    "differ. Say which with --feature-rows table or --feature-rows id."
                )
        if nodes is None or by == "id":
            self._run(f"CREATE VIEW {name} AS SELECT range::VARCHAR AS id, range AS position FROM range({rows})")
            return
        if nodes.rows != rows:
            raise InputError(
                f"{matrix.name} has {rows} rows and {nodes.name} has {nodes.rows}. "
                "If its rows are numbered by id, add --feature-rows id."
            )
        self._run(f"CREATE VIEW {name} AS SELECT id, position FROM nodes")

    def _check_known(self) -> None:
        home = self.nodes.name if self.nodes else self.matrices[0].name
        fix = "Add --unknown-ids drop to leave such rows out, or --unknown-ids add to make them nodes"
        if found := self._one(
            "SELECT id, file, part, line, side FROM ends ANTI JOIN numbered USING (id) "
            "ORDER BY file, part, line, side LIMIT 1"
        ):
            raise InputError(f"{self.edges[found[1]].keyed.at(*found[2:])}: the id {found[0]} is not in {home}. {fix}.")
        for number, keys in enumerate(matrix.keys for matrix in self.matrices):
            query = (
                f"SELECT id, part, line FROM features{number} ANTI JOIN numbered USING (id) ORDER BY position LIMIT 1"
            )
            if keys and keys is not self.nodes and (found := self._one(query)):
                raise InputError(f"{keys.at(*found[1:])}: the id {found[0]} is not in {home}. {fix}.")

    def ids(self, rows: int = ROWS) -> Iterator[pa.Array]:
        return (batch.column(0) for batch in self._stream("SELECT id FROM numbered ORDER BY node", rows))

    def positions(self, rows: int) -> Iterator[np.ndarray]:
        """For each matrix, each node's row in it, or -1. The last row is the nodes' own numbers."""
        names = [f"features{number}" for number in range(len(self.matrices))]
        columns = "".join(f"coalesce({name}.position, -1), " for name in names)
        joins = "".join(f" LEFT JOIN {name} ON {name}.id = numbered.id" for name in names)
        return (
            np.stack([each.to_numpy() for each in batch.columns])
            for batch in self._stream(f"SELECT {columns} node FROM numbered{joins} ORDER BY node", rows)
        )

    def lacks_features(self) -> bool:
        """Whether some node has no row in some matrix."""
        return any((positions < 0).any() for positions in self.positions(ROWS))

    def column(self, table: str, value: str, absent: int) -> Iterator[np.ndarray]:
        """A value for each node, in order."""
        query = f"SELECT coalesce({value}, {absent}) FROM numbered LEFT JOIN {table} USING (id) ORDER BY node"
        return (batch.column(0).to_numpy() for batch in self._stream(query))

    def memberships(self, classes: int, rows: int) -> Iterator[np.ndarray]:
        query = "SELECT classes FROM numbered LEFT JOIN labelled USING (id) ORDER BY node"
        for batch in self._stream(query, rows):
            lists, block = batch.column(0), np.zeros((len(batch), classes), bool)
            block[lists.value_parent_indices().to_numpy(), lists.flatten().to_numpy()] = True
            yield block

    def classes(self) -> Classes | None:
        """It also defines the table `labelled`, in which `class` is the first of a node's `classes`."""
        if not (nodes := self.nodes) or "label" not in nodes.report:
            return None
        query = "SELECT count(DISTINCT label), count(label), count(*) FILTER (regexp_matches(label, ?)) FROM nodes"
        (count, labelled, listed), name = self._one(query, LISTED), nodes.report["label"]
        if not self.spec.label_column and labelled >= 10 and count > 0.9 * labelled and 2 * listed < labelled:
            nodes.report["ignored"][nodes.report.pop("label")] = "a name, not a class"
            nodes.warnings.append(
                f"{name} is different on nearly every node, so it is not taken as the class. If it is one, name it "
                "with --label-column."
            )
            return None
        if count <= (MOST_LISTS if listed or nodes.label_encoding else MAX_CLASSES):
            query = "SELECT label FROM nodes WHERE label IS NOT NULL GROUP BY label ORDER BY count(*) DESC, label"
            classes = classes_of([label for (label,) in self._run(query)], nodes.label_encoding)
            count = len(classes.spellings)
        if count > MAX_CLASSES:
            raise InputError(
                f"{nodes.name}: {name} has {count:,} values, and the limit is {MAX_CLASSES:,} classes. "
                "Choose another --label-column."
            )
        self.db.register("pairs", classes.pairs)
        lists = "SELECT label, min(class) AS class, list(class) AS classes FROM pairs GROUP BY label"
        self._run(
            f"CREATE TABLE labelled AS SELECT id, class{', classes' * classes.several} "
            f"FROM nodes JOIN ({lists}) USING (label)"
        )
        return classes if count else None

    def odd_ids(self) -> list[str]:
        """Ids that look like a slip among integers: a total's row, or a column that was saved as floats."""
        odd = f"FROM numbered WHERE NOT {_IS_INTEGER.format('id')}"
        few = 3 * self._one(f"SELECT count(*) {odd}")[0] < self.num_nodes
        pattern = r"\D" if few else r"^\d+\.0$"
        return [id for (id,) in self._run(f"SELECT id {odd} AND regexp_matches(id, '{pattern}') ORDER BY node LIMIT 3")]

    def ids_like(self, pattern: str) -> list[str]:
        query = "SELECT id FROM numbered WHERE regexp_full_match(id, ?) ORDER BY node LIMIT 3"
        return [id for (id,) in self._run(query, pattern)]
