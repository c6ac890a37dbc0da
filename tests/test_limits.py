"""Input past each stated limit is refused, in a process whose memory and CPU time are capped."""

import json
import resource
import zipfile
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import io, sparse

from scalegcl.cli import main
from scalegcl.storage.npy import header
from tests.processes import finish, fork

BILLION = 10**9
CPU_SECONDS = 90  # for all the cases together
ADDED_BYTES = 1_500_000_000
EDGES = "--edges", "edges.csv"


def written(name, text):
    Path(name).write_text(text)
    return name


def matrix_market(nodes):
    return written("m.mtx", f"%%MatrixMarket matrix coordinate pattern general\n{nodes} {nodes} 1\n1 2\n")


def one_entry(shape):
    sparse.save_npz("m.npz", sparse.coo_array(([1.0], ([0], [1])), shape))
    return "m.npz"


def zeros_in(member):
    """A small CSR matrix, one of whose arrays unpacks to 256 MB."""
    sparse.save_npz("small.npz", sparse.csr_array(np.eye(2)))
    with (
        zipfile.ZipFile("small.npz") as small,
        zipfile.ZipFile("m.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as big,
    ):
        for name in set(small.namelist()) - {member}:
            big.writestr(name, small.read(name))
        with big.open(member, "w") as file:
            file.write(header((2**26,), np.int32))
            for _ in range(2**4):
                file.write(bytes(2**24))
    return "m.npz"


def matlab_zeros():
    io.savemat("m.mat", {"a": np.zeros((6000, 6000), np.uint8)}, do_compression=True)
    return "m.mat"


def wide_csv(columns=140_000):
    lines = [["id", *(f"c{number}" for number in range(columns))], ["0", *"1" * columns], ["1", *"2" * columns]]
    return written("wide.csv", "\n".join(map(",".join, lines)))


def wide_parquet():
    pq.write_table(pa.table([pa.array([0, 1])] * 140_000, [f"c{number}" for number in range(140_000)]), "wide.parquet")
    return "wide.parquet"


def wide_array():
    np.save("x.npy", np.zeros((2, 140_000), np.float32))
    return "x.npy"


def many_classes():
    rows = "".join(f"{number},c{number // 2}\n" for number in range(20_004))
    return written("nodes.csv", f"id,label\n{rows}"), "--label-column", "label"


CASES = {
    "nodes past 2^31": (lambda: ["--edges", matrix_market(2**31)], "2,147,483,647"),
    "an .mtx of many nodes": (lambda: ["--edges", matrix_market(BILLION)], "1,000,000,000 nodes"),
    "an .npz of many nodes": (lambda: ["--edges", one_entry((BILLION, BILLION))], "1,000,000,000 nodes"),
    "an .npz that unpacks": (lambda: ["--edges", zeros_in("indices.npy")], "Unpacking"),
    "a .mat that unpacks": (lambda: ["--edges", matlab_zeros()], "Unpacking"),
    "features of many rows": (lambda: [*EDGES, "--features", one_entry((BILLION, 2))], "1,000,000,000 rows"),
    "features that unpack": (lambda: [*EDGES, "--features", zeros_in("data.npy")], "100 times its size"),
    "features whose shape unpacks": (lambda: [*EDGES, "--features", zeros_in("shape.npy")], "is not an .npy"),
    "sparse columns": (lambda: [*EDGES, "--features", one_entry((2, 2**31))], "2,147,483,647"),
    "nested GML": (lambda: ["--edges", written("g.gml", "graph [ " + "a [ " * 10**4 + "]" * 10_001)], "nested"),
    "nested TOML": (lambda: [written("g.toml", "a = " + "[" * 10**4 + "]" * 10**4)], "nested"),
    "dotted TOML": (lambda: [written("g.toml", "a." * 3000 + "a = 1")], "nested"),
    "nested JSON": (lambda: [*EDGES, "--features", written("x.json", "[" * 10**5 + "]" * 10**5)], "not valid JSON"),
    "nested JSON Lines": (lambda: ["--edges", written("e.jsonl", '{"a":' * 10**5 + "1" + "}" * 10**5)], "nested"),
    "columns of a node table": (lambda: [*EDGES, "--nodes", wide_csv()], "131,072"),
    "columns of an edge table": (lambda: ["--edges", wide_csv()], "131,072"),
    "columns of Parquet": (lambda: [*EDGES, "--nodes", wide_parquet()], "131,072"),
    "columns of an array": (lambda: [*EDGES, "--features", wide_array()], "131,072"),
    "a long line": (lambda: ["--edges", written("e.csv", "a" * 2**23)], "4,194,304 bytes"),
    "a long id": (lambda: ["--edges", written("e.csv", f"source,target\n{'a' * 2000},b\n")], "1024 bytes"),
    "classes": (lambda: [*EDGES, "--nodes", *many_classes()], "10,000"),
}


def capped(commands):
    held = psutil.Process().memory_info().data
    resource.setrlimit(resource.RLIMIT_DATA, (held + ADDED_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    for folder, arguments in commands.items():
        with chdir(folder), open("said", "w") as said, redirect_stdout(said), suppress(SystemExit):
            main(["prepare", *arguments, "--memory", "200MB", "--out", "graph", "--json"])


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    """The folder in which one process has tried every case."""
    root = tmp_path_factory.mktemp("limits")
    commands = {}
    for case, (make, _) in CASES.items():
        (root / case).mkdir()
        with chdir(root / case):
            written("edges.csv", "source,target\n0,1\n")
            commands[root / case] = make()
    finish(fork(capped, commands, log=root / "log"), root / "log")
    return root


@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused(tried, case):
    said = json.loads((tried / case / "said").read_text())
    assert CASES[case][1] in said["error"] and said["exit_status"] == 2
    assert not (tried / case / "graph").exists()
