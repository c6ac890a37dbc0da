import subprocess
import sys

import pytest

import scalegcl

COMMAND = "import contextlib, scalegcl.cli\nwith contextlib.suppress(SystemExit): scalegcl.cli.main({!r}.split())"
NEVER = {"scipy.stats", "torch._dynamo", "torch_geometric", "ray", "aiohttp"}
# A program, a module that shows that it got somewhere, and what it must not load.
PROGRAMS = {
    "load": ("import scalegcl; scalegcl.load_embeddings('old')", "numpy", {"torch", "numba", "pydantic"}),
    "prepare": (COMMAND.format("prepare --edges edges.csv --out graph --memory 1GB"), "duckdb", {"torch"}),
    "neighbors": (COMMAND.format("neighbors old 3 --unlinked"), "numpy", {"torch", "duckdb"}),
    "train": (COMMAND.format("train demo@0.01 --epochs 1 --out new"), "torch", {"matplotlib", "duckdb"}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_command_imports_only_what_it_needs(tmp_path, name):
    program, needed, unwanted = PROGRAMS[name]
    (tmp_path / "edges.csv").write_text("source,target\n1,2\n2,3\n")
    scalegcl.run("demo@0.01", tmp_path / "old", epochs=0, controls=False)
    command = sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert needed in loaded and not loaded & (NEVER | unwanted) and "Error" not in done.stderr
