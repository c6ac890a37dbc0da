"""Run the README's example in this folder, and compare what it prints with what the README shows."""

import re
import subprocess
import sys
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"

if __name__ == "__main__":
    code, shown = re.search(r"(?s)```python\n(.*?)```\n\n```text\n(.*?)```", README.read_text()).groups()
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode and "nanobind" not in done.stderr and "Warning:" not in done.stderr, done.stderr
    assert done.stdout.split() == shown.split(), done.stdout
