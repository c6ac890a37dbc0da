"""Files that are no tables of rows: a JSON array, which is read whole, and formats that we do not read."""

import json

import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import human
from scalegcl.sources.tables.streams import decoded, unpacked
from scalegcl.storage.location import Location

MOST_JSON_BYTES = 2**27
_AS_PARQUET = "Load it with pandas, and save it with to_parquet"
_AS_GRAPHML = "Open it with Gephi or NetworkX, and save it as GraphML"
_UNPACK = "Unpack it, and give the table in it"
_AS_CSV = "Export its edges as CSV, with a row for each"
FORMATS = {
    ("dot", "gv"): ("a Graphviz file", _AS_GRAPHML),
    ("xgmml", "dl", "tlp", "gdf", "g6", "s6", "leda"): ("a graph in a format that we do not read", _AS_GRAPHML),
    ("metis", "dimacs"): ("a METIS or DIMACS file", _AS_CSV),
    ("ttl", "rdf", "owl"): ("RDF", _AS_CSV),
    ("pkl", "pickle", "gpickle", "pt", "pth"): (
        "a pickle, which is not safe to open",
        "Load it yourself, and save it as Parquet",
    ),
    ("feather", "arrow"): ("an Arrow file", _AS_PARQUET),
    ("orc", "avro", "h5", "hdf5", "dta", "sav", "sas7bdat"): (
        "a binary table in a format that we do not read",
        _AS_PARQUET,
    ),
    ("rds", "rdata", "rda"): ("one of R's files", "Save it with write.csv"),
    ("sqlite", "sqlite3", "db", "duckdb", "accdb"): ("a database", "Export the table as CSV or Parquet"),
    ("numbers", "docx", "pdf", "html", "htm"): ("a document", "Export its table as CSV"),
    ("7z", "rar", "tar", "tgz"): ("an archive", _UNPACK),
}


def refuse_if_foreign(file: Location, head: bytes) -> None:
    """Name a format that we do not read, and say how to convert it. `head` is the file's first bytes."""
    ending = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    for endings, (what, advice) in FORMATS.items():
        if ending in endings and "." in file.name:
            raise InputError(f"{file} is {what} (.{ending}). {advice}.")
    if head.lstrip().startswith(b"<?xml"):
        raise InputError(
            f"{file} is XML. If it is GraphML or GEXF, end its name in .graphml or .gexf. {_AS_CSV} otherwise."
        )


def json_array(file: Location) -> pa.Table:
    """A JSON list of objects as a table."""
    with unpacked(file) as stream:
        data = stream.read(MOST_JSON_BYTES + 1)
    if len(data) > MOST_JSON_BYTES:
        raise InputError(f"{file} is a JSON array past the limit of {human(MOST_JSON_BYTES)}. Save it as JSON Lines.")
    try:
        return pa.Table.from_struct_array(pa.array(json.loads(decoded(file, data))))
    except (ValueError, TypeError, RecursionError, OverflowError) as error:
        raise InputError(
            f"{file} must be JSON Lines, or a JSON list of objects with the same types: {first_line(error)}"
        ) from error
