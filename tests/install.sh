#!/usr/bin/env bash
# Install the committed code outside the checkout, from a wheel and from a git URL, and run the demo with each.
# The dependencies are borrowed from $PYTHON's environment, since torch alone is gigabytes.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SCALEGCL_CACHE=$work/cache

git clone --quiet "$checkout" clone
"$PYTHON" -m build --wheel --outdir dist clone > build.log 2>&1 || { cat build.log; exit 1; }
libraries='import sysconfig; print(sysconfig.get_path("purelib"))'

for package in dist/*.whl "git+file://$checkout"; do
  rm -rf venv run
  "$PYTHON" -m venv --without-pip venv
  "$PYTHON" -m pip --python venv/bin/python install --quiet --no-deps "$package"
  "$PYTHON" -c "$libraries" > "$(venv/bin/python -c "$libraries")/dependencies.pth"
  venv/bin/python -c "import scalegcl, sys; assert scalegcl.__file__.startswith(sys.prefix), scalegcl.__file__"
  venv/bin/scalegcl run demo --epochs 1 --no-controls --out run 2> run.log || { cat run.log; exit 1; }
  test -s run/embeddings.npy
done
