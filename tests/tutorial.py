"""Run docs/tutorial.md in this folder, and hold its commands to the output that it shows. `--write` renews that."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
STEP = re.compile(r"(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?")


def roughly(text):
    """Other CPUs round differently."""
    return re.sub(r"-?\d+\.\d+", "x", text).split()


def run(step):
    done = subprocess.run(["bash", "-ec", step[1]], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    printed = done.stdout.replace(os.getcwd(), "/tutorial")
    assert "--write" in sys.argv or roughly(printed) == roughly(step[2] or ""), printed
    return f"```sh\n{step[1]}```" + (f"\n\n```text\n{printed}```" if printed else "")


if __name__ == "__main__":
    text, steps = STEP.subn(run, PAGE.read_text())
    assert steps == 5
    if "--write" in sys.argv:
        PAGE.write_text(text)
