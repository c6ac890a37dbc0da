#!/usr/bin/env bash
# The tests and benchmarks that need a GPU. It installs nothing. See --help.
root=$(dirname "$0")/..
python=${PYTHON:-$([ -x "$root/.venv/bin/python" ] && echo "$root/.venv/bin/python" || echo python3)}
exec "$python" "$root/benchmarks/gpu.py" "$@"
