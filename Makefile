PYTHON ?= python3
VENV ?= .venv
PYG_ENV ?= .venv-pyg
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-all test-gpu test-pyg test-install lint

demo: $(VENV)/.runtime
	$(BIN)/scalegcl run synthetic:customers --out runs/customers
	$(BIN)/scalegcl predict runs/customers --explain --out runs/customers.csv
	@head -n 4 runs/customers.csv | cut -d , -f 1-3,11-

# The Ray tests mostly wait, so a third process fills two cores. Their idle threads must sleep, not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(PYTEST) -m "not long" $(ARGS)

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# A GPU host may have no network, so this installs nothing.
test-gpu:
	benchmarks/gpu.sh doctor tests kernels $(ARGS)

# pip has no pyg-lib, so PyG's NeighborLoader is tested in an environment from conda-forge.
test-pyg: $(PYG_ENV)/.ready
	$(PYG_ENV)/bin/python -c "import pyg_lib, torch_sparse"
	$(PYG_ENV)/bin/python -m pytest tests/test_pyg.py $(ARGS)

test-install: $(VENV)/.dev
	PYTHON=$(abspath $(BIN))/python tests/install.sh

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.runtime: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(INSTALL) --editable ".[dev]"
	touch $@

$(PYG_ENV)/bin/python:
	micromamba create --yes --quiet --no-pyc --prefix $(abspath $(PYG_ENV)) --channel conda-forge \
		python=3.11 pip pyg-lib pytorch_sparse pytorch_geometric "pytorch=*=cpu*"

# conda-forge builds pyg-lib for torch 2.7, which pip would replace. Only a GPU needs a newer one.
ALL_BUT_TORCH = import tomllib; needs = tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies']; \
	print(*(each for each in needs if not each.startswith('torch>')))

$(PYG_ENV)/.ready: pyproject.toml | $(PYG_ENV)/bin/python
	$(PYG_ENV)/bin/python -m pip install --quiet pytest $$($(PYG_ENV)/bin/python -c "$(ALL_BUT_TORCH)")
	$(PYG_ENV)/bin/python -m pip install --quiet --no-deps --editable .
	touch $@
