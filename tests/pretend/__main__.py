"""`python -m tests.pretend SCRIPT.py ...` or `... -m MODULE ...` runs a program with the pretend GPU in."""

import runpy
import sys
from pathlib import Path

from tests.pretend import PretendGpu, inserted

with inserted(PretendGpu()):
    if sys.argv[1] == "-m":
        sys.argv = sys.argv[2:]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.argv = sys.argv[1:]
        sys.path.insert(0, str(Path(sys.argv[0]).parent))
        runpy.run_path(sys.argv[0], run_name="__main__")
