"""The ids that an export of changes lists as gone, with their types if the graph has any."""

import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from scalegcl.storage.exports import gone_files
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest

FORMULA = r"^([=+\-@\t\r])"


def as_spreadsheet(table: pa.Table, with_header: bool = True) -> bytes:
    """A table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = {
        name: pc.replace_substring_regex(column, FORMULA, r"'\1") if pa.types.is_string(column.type) else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    text = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns), text, pyarrow.csv.WriteOptions(include_header=with_header))
    return text.getvalue()


def gone_contents(gone: pa.Table) -> dict[str, bytes]:
    """What each of `gone_files` holds."""
    exact = io.BytesIO()
    pq.write_table(gone, exact)
    return {"gone": as_spreadsheet(gone), "gone table": exact.getvalue()}


def read_gone(path: Location, manifest: ExportManifest) -> pa.Table:
    """Read them back. An earlier release wrote only the CSV file, with the exact ids."""
    files = gone_files(path, "shards" in manifest)
    if "gone_table_bytes" in manifest:
        return pq.read_table(pa.BufferReader(files["gone table"].read_bytes()))
    as_text = pyarrow.csv.ConvertOptions(column_types={"id": pa.string(), "type": pa.string()})
    lines = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return pyarrow.csv.read_csv(pa.BufferReader(files["gone"].read_bytes()), None, lines, as_text)
