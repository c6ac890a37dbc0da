"""benchmarks/gpu.sh, rehearsed as on a host that lacks what only other tests need."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

COMMAND = Path(__file__).parents[2] / "benchmarks/gpu.sh"


def run(*arguments, **environment):
    environment = os.environ | {"PYTHON": sys.executable} | environment
    return subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("with_tests", [False, pytest.param(True, marks=pytest.mark.long)])
def test_rows_run_without_ray_ogb_duckdb_and_faiss(tmp_path, with_tests):
    pytest.importorskip("triton")
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(dict.fromkeys(['ray', 'ogb', 'duckdb', 'faiss', 'jsonschema']))"
    )
    one_test = "-k test_a_stopped_job_resumes_on_the_gpu -p no:cacheprovider"  # All are still collected.
    rows = {"papers100M-embed": "passed", "ray": "skipped"}
    if with_tests:
        rows["tests"] = "passed"
    out = tmp_path / "out"
    done = run("--pretend", "--out", out, *rows, PYTHONPATH=str(tmp_path), PYTEST_ADDOPTS=one_test)
    assert done.returncode == 0, done.stdout[-4000:]
    results = json.loads((out / "results.json").read_text())
    assert {row: results[row]["status"].partition(":")[0] for row in rows} == rows
    assert results["papers100M-embed"]["inference"]["gpu_peak_bytes"] > 0 and results["ray"]["pretend"]
    assert ("1 passed" in (out / "log.txt").read_text()) == with_tests


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_fails_instead_of_skipping_everything(tmp_path):
    done = run("tests", "--out", tmp_path)
    assert done.returncode == 1 and "torch sees no GPU" in done.stderr
