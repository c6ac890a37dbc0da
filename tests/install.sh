#!/usr/bin/env bash
# Install the committed code outside the checkout, and run the README's example from a wheel and from a git URL.
# The dependencies are borrowed from $PYTHON's environment, since torch alone is gigabytes.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SCALEGCL_CACHE=$work/cache NUMBA_CACHE_DIR=$work/numba

git clone --quiet "$checkout" clone
"$PYTHON" -m build --wheel --outdir dist clone > build.log 2>&1 || { cat build.log; exit 1; }
libraries='import sysconfig; print(sysconfig.get_path("purelib"))'

install() {
  rm -rf venv
  "$PYTHON" -m venv --without-pip venv
  "$PYTHON" -m pip --python venv/bin/python install --quiet --no-deps "$1"
  "$PYTHON" -c "$libraries" > "$(venv/bin/python -c "$libraries")/dependencies.pth"
  venv/bin/python -c "import scalegcl, sys; assert scalegcl.__file__.startswith(sys.prefix), scalegcl.__file__"
}
export PATH=$work/venv/bin:$PATH

install dist/*.whl
python clone/tests/readme.py

install "git+file://$checkout"
python clone/tests/readme.py
scalegcl --version
