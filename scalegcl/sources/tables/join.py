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
from scalegcl.columns.labels import Classes
from scalegcl.machine.host import Host
from scalegcl.sources.tables.edges import Edges
from scalegcl.sources.tables.features import Matrix
from scalegcl.sources.tables.keyed import Keyed
from scalegcl.sources.tables.spec import Tables

LEAST_MEMORY, MEMORY_PER_THREAD = 128 * 2**20, 256 * 2**20
ROWS = 2**17
IS_INTEGER = "coalesce(TRY_CAST({0} AS BIGINT)::VARCHAR = {0}, false)"  # 7 is, and 007 and 7.0 are not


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
            f"SELECT count(*), bool_and({IS_INTEGER.format('id')}) FROM everyone"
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
            fits = f"{IS_INTEGER.format('id')} AND TRY_CAST(id AS BIGINT) BETWEEN 0 AND {rows - 1}"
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

    def label_count(self) -> int:
        """The number of distinct labels."""
        return self._one("SELECT count(DISTINCT label) FROM nodes")[0]

    def distinct_labels(self) -> list[str]:
        """Those labels, the commonest first."""
        query = "SELECT label FROM nodes WHERE label IS NOT NULL GROUP BY label ORDER BY count(*) DESC, label"
        return [label for (label,) in self._run(query)]

    def has_label_like(self, pattern: str) -> bool:
        """Whether any label has a match of the regular expression."""
        return bool(self._one("SELECT 1 FROM nodes WHERE regexp_matches(label, ?) LIMIT 1", pattern))

    def label_texts(self) -> Iterator[pa.Array]:
        """Each node's label, in order."""
        query = "SELECT label FROM numbered LEFT JOIN nodes USING (id) ORDER BY node"
        return (batch.column(0) for batch in self._stream(query))

    def define_classes(self, classes: Classes) -> None:
        """Define the table `labelled`, in which `class` is the first of a node's `classes`."""
        self.db.register("pairs", classes.pairs)
        lists = "SELECT label, min(class) AS class, list(class) AS classes FROM pairs GROUP BY label"
        self._run(
            f"CREATE TABLE labelled AS SELECT id, class{', classes' * classes.several} "
            f"FROM nodes JOIN ({lists}) USING (label)"
        )

    @property
    def edge_files(self) -> str:
        """The names of the edge tables that have this type."""
        return " and ".join(each.keyed.name for each in self.edges if self.spec.node_type in each.types)

    def count_where(self, condition: str, *values: str) -> int:
        """The number of ids that meet a condition of ours."""
        return self._one(f"SELECT count(*) FROM numbered WHERE {condition}", *values)[0]

    def ids_like(self, pattern: str, condition: str = "true") -> list[str]:
        """The first few ids that the regular expression describes, and that meet a condition of ours."""
        query = f"SELECT id FROM numbered WHERE regexp_full_match(id, ?) AND {condition} ORDER BY node LIMIT 3"
        return [id for (id,) in self._run(query, pattern)]

    def spellings_beside(self, pattern: str) -> list[str]:
        """A few of the forms that all the other ids have, with 9 for a whole number."""
        form = "regexp_replace(id, '0|[1-9][0-9]*([.,]0+)?', '9', 'g')"
        query = f"SELECT DISTINCT {form} FROM numbered WHERE NOT regexp_full_match(id, ?) LIMIT 3"
        return sorted(form for (form,) in self._run(query, pattern))

    def times_an_end(self, id: str) -> int:
        """How often the edge tables name this id."""
        return self._one("SELECT count(*) FROM ends WHERE id = ?", id)[0]

    def twins(self, key: str, condition: str = "true") -> tuple[int, list[str]]:
        """How many groups of ids have one value of an expression of ours, and two ids of one group."""
        groups = f"SELECT min(id) a, max(id) b FROM numbered WHERE {condition} GROUP BY {key} HAVING count(*) > 1"
        count, first, second = self._one(f"SELECT count(*), min(a), arg_min(b, a) FROM ({groups})")
        return count, [first, second]

    def is_met(self, table: int) -> bool:
        """Whether another edge table has any of this one's ids."""
        query = f"SELECT id FROM ends WHERE file = {table} INTERSECT SELECT id FROM ends WHERE file <> {table}"
        return bool(self._one(f"SELECT id FROM ({query}) LIMIT 1"))
