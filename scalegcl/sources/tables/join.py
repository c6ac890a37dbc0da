"""Numbering the nodes, and joining edges, labels and features to them. DuckDB spills what outgrows its memory.

Nodes are numbered in the order of their ids, so the order of the rows never matters.
"""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.graph.source import EdgeChunk
from scalegcl.machine.host import Host
from scalegcl.sources.tables.features import Matrix
from scalegcl.sources.tables.keyed import Keyed
from scalegcl.sources.tables.spec import Tables

LEAST_MEMORY, MEMORY_PER_THREAD = 128 * 2**20, 256 * 2**20
MAX_CLASSES = 10_000
_IS_INTEGER = "coalesce(TRY_CAST({0} AS BIGINT)::VARCHAR = {0}, false)"  # 7 is, and 007 and 7.0 are not


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        raise InputError(f"The join failed: {first_line(error)}. Raise --memory, or free some disk.") from error


class Join:
    """No user's text is ever part of a query: the staged files have our own column names."""

    def __init__(
        self, spec: Tables, edges: Keyed, nodes: Keyed | None, matrix: Matrix | None, work: Path, host: Host
    ) -> None:
        memory = max(host.memory // 2, LEAST_MEMORY)
        options: dict[str, Any] = {"memory_limit": f"{memory}B", "temp_directory": str(work / "spill")}
        options |= {
            "threads": max(1, min(host.threads, memory // MEMORY_PER_THREAD)),
            "autoinstall_known_extensions": False,
        }
        self.spec, self.db = spec, duckdb.connect(config=options)
        self._run("SET enable_progress_bar = false")
        self.db.read_parquet(str(edges.path)).create_view("edges")
        self._run(
            "CREATE VIEW ends AS SELECT source AS id, part, line, 0 AS side FROM edges UNION ALL SELECT target, "
            "part, line, 1 FROM edges"
        )
        if nodes:
            self._load("nodes", nodes)
        self._load_features(nodes, matrix)

        known = "nodes" if nodes else "features" if matrix else None
        everyone = "SELECT DISTINCT id FROM ends" if known is None else f"SELECT id FROM {known}"
        if known and spec.unknown_ids == "add":
            everyone += " UNION SELECT id FROM ends" + (" UNION SELECT id FROM features" if matrix else "")
        self._run(f"CREATE TABLE everyone AS {everyone}")
        self.num_nodes, self.integer_ids = self._one(
            f"SELECT count(*), bool_and({_IS_INTEGER.format('id')}) FROM everyone"
        )
        order = "id::BIGINT" if self.integer_ids else "id"
        self._run(f"CREATE TABLE numbered AS SELECT id, row_number() OVER (ORDER BY {order}) - 1 AS node FROM everyone")
        self._run("DROP TABLE everyone")
        if known and spec.unknown_ids == "error":
            self._check_known(edges, nodes, matrix)
        if matrix and spec.unknown_ids != "add" and spec.fill_missing is None:
            missing = self._one("SELECT id FROM numbered ANTI JOIN features USING (id) ORDER BY node LIMIT 1")
            if missing:
                raise InputError(
                    f"{matrix.name} has no features for node {missing[0]}. Add them, or add --fill-missing 0."
                )

    def _run(self, query: str, *values: str) -> list[Any]:
        with _explained():
            return self.db.execute(query, values).fetchall()

    def _one(self, query: str) -> Any:
        return next(iter(self._run(query)), None)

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

    def _load_features(self, nodes: Keyed | None, matrix: Matrix | None) -> None:
        if matrix is None:
            return
        if matrix.keys and matrix.keys is not nodes:
            self._load("features", matrix.keys)
            return
        rows, by = matrix.shape[0], "table" if matrix.keys else self.spec.feature_rows
        if nodes and by is None:
            fits = f"{_IS_INTEGER.format('id')} AND TRY_CAST(id AS BIGINT) BETWEEN 0 AND {rows - 1}"
            numbers, in_order = self._one(f"SELECT bool_and({fits}), bool_and(id = position::VARCHAR) FROM nodes")
            if numbers and not in_order and nodes.rows == rows:
                raise InputError(
                    f"The rows of {matrix.name} may follow the rows of {nodes.name}, or its ids, and the two orders "
                    "differ. "
                    "Say which with --feature-rows table or --feature-rows id."
                )
        if nodes is None or by == "id":
            self._run(f"CREATE VIEW features AS SELECT range::VARCHAR AS id, range AS position FROM range({rows})")
            return
        if nodes.rows != rows:
            raise InputError(
                f"{matrix.name} has {rows} rows and {nodes.name} has {nodes.rows}. "
                "If its rows are numbered by id, add --feature-rows id."
            )
        self._run("CREATE VIEW features AS SELECT id, position FROM nodes")

    def _check_known(self, edges: Keyed, nodes: Keyed | None, matrix: Matrix | None) -> None:
        home = nodes.name if nodes else matrix.name if matrix else ""
        fix = "Add --unknown-ids drop to leave such rows out, or --unknown-ids add to make them nodes"
        if found := self._one(
            "SELECT id, part, line, side FROM ends ANTI JOIN numbered USING (id) ORDER BY part, line, side LIMIT 1"
        ):
            raise InputError(f"{edges.at(*found[1:])}: the id {found[0]} is not in {home}. {fix}.")
        keys = matrix.keys if matrix and matrix.keys is not nodes else None
        if keys and (
            found := self._one(
                "SELECT id, part, line FROM features ANTI JOIN numbered USING (id) ORDER BY position LIMIT 1"
            )
        ):
            raise InputError(f"{keys.at(*found[1:])}: the id {found[0]} is not in {home}. {fix}.")

    def _stream(self, query: str, rows: int = 2**17) -> Iterator[pa.RecordBatch]:
        with _explained():
            yield from self.db.sql(query).to_arrow_reader(rows)

    def edges(self) -> Iterator[EdgeChunk]:
        query = "SELECT a.node, b.node FROM edges JOIN numbered a ON source = a.id JOIN numbered b ON target = b.id"
        return ((batch.column(0).to_numpy(), batch.column(1).to_numpy()) for batch in self._stream(query))

    def ids(self, rows: int = 2**17) -> Iterator[pa.Array]:
        return (batch.column(0) for batch in self._stream("SELECT id FROM numbered ORDER BY node", rows))

    def column(self, table: str, value: str, absent: int, rows: int = 2**17) -> Iterator[np.ndarray]:
        """A value for each node, in order."""
        query = f"SELECT coalesce({value}, {absent}) FROM numbered LEFT JOIN {table} USING (id) ORDER BY node"
        return (batch.column(0).to_numpy() for batch in self._stream(query, rows))

    def classes(self, nodes: Keyed) -> list[list[str]]:
        """Each class's spellings, in the order of the classes' numbers. It also defines the table `labelled`."""
        count, labelled = self._one("SELECT count(DISTINCT label), count(label) FROM nodes")
        if not self.spec.label_column and labelled >= 10 and count > 0.9 * labelled:
            name = nodes.report.pop("label")
            nodes.report["ignored"][name] = "a name, not a class"
            nodes.warnings.append(
                f"{name} is different on nearly every node, so it is not taken as the class. If it is one, name it "
                "with --label-column."
            )
            return []
        if count > MAX_CLASSES:
            raise InputError(
                f"{nodes.name}: {nodes.report['label']} has {count:,} values, and the limit is {MAX_CLASSES:,} "
                "classes. Choose another --label-column."
            )
        spellings: dict[str, list[str]] = {}
        query = "SELECT label FROM nodes WHERE label IS NOT NULL GROUP BY label ORDER BY count(*) DESC, label"
        for (label,) in self._run(query):
            spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), []).append(label)
        # Among numbers these mark a missing label, but -1 and 1 are the two classes of a binary one.
        if all(key.lstrip("-").isdecimal() for key in spellings.keys() - {"na"}):
            spellings.pop("na", None)
        if spellings.keys() != {"-1", "1"}:
            spellings.pop("-1", None)
        classes = [
            spellings[key] for key in sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else 0, key))
        ]
        pairs = [{"label": label, "class": number} for number, labels in enumerate(classes) for label in labels]
        self.db.register(
            "classes", pa.Table.from_pylist(pairs, pa.schema([("label", pa.string()), ("class", pa.int32())]))
        )
        self._run("CREATE TABLE labelled AS SELECT id, class FROM nodes JOIN classes USING (label)")
        return classes

    def odd_ids(self) -> list[str]:
        """Ids that look like a slip among integers: a total's row, or a column that was saved as floats."""
        odd = f"FROM numbered WHERE NOT {_IS_INTEGER.format('id')}"
        few = 3 * self._one(f"SELECT count(*) {odd}")[0] < self.num_nodes
        pattern = r"\D" if few else r"^\d+\.0$"
        return [id for (id,) in self._run(f"SELECT id {odd} AND regexp_matches(id, '{pattern}') ORDER BY node LIMIT 3")]

    def ids_like(self, pattern: str) -> list[str]:
        query = "SELECT id FROM numbered WHERE regexp_full_match(id, ?) ORDER BY node LIMIT 3"
        return [id for (id,) in self._run(query, pattern)]

    def shared_by_both_ends(self) -> int:
        return self._one("SELECT count(*) FROM (SELECT source FROM edges INTERSECT SELECT target FROM edges)")[0]
