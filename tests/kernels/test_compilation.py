import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The shared memory that a program may have, in KiB.
ARCHITECTURES = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227}


def compiled(*architectures):
    command = sys.executable, "-m", "tests.kernels.compile_for_gpu", *map(str, architectures)
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("architectures", [[90], pytest.param([75, 80, 86, 89, 100], marks=pytest.mark.long)], ids=str)
def test_every_kernel_compiles_for_every_gpu_and_none_spills_on_hopper(architectures):
    """The interpreter accepts code that the compiler does not."""
    pytest.importorskip("triton")
    reports = compiled(*architectures)
    assert len({(report["kernel"], report["architecture"]) for report in reports}) == 10 * len(architectures)
    launched = [report for report in reports if report["architecture"] >= 80 or "fused" not in report["kernel"]]
    assert [report for report in launched if report["shared"] > 1024 * ARCHITECTURES[report["architecture"]]] == []
    assert [report for report in reports if report["architecture"] == 90 and report["spilled"]] == []
