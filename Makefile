PYTHON ?= python3
BIN := .venv/bin
CONFIG ?= configs/cutsel.yaml

.PHONY: run test lint install

run: install  ## Train and evaluate. Pass overrides as ARGS="--task.instances=DIR".
	$(BIN)/python scripts/fit.py --config $(CONFIG) $(ARGS)

test: lint  ## Run the linters and every test.
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# mypy and import-linter read folders, not setuptools' package-dir, so they get the installed layout.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -Rp lit_rl scripts pyproject.toml build/lint && cp -Rp callbacks configs build/lint/lit_rl
	cd build/lint && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache lit_rl scripts
	cd build/lint && ../../$(BIN)/lint-imports --no-cache --no-logo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("lit_rl needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
