import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_triton_kernel_compiles_for_a_real_card():
    """The interpreter accepts code that the compiler does not."""
    pytest.importorskip("triton")
    script, environment = Path(__file__).with_name("compile_for_gpu.py"), os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert len(set(done.stdout.split())) == 8
