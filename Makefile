PYTHON ?= python3
BIN := .venv/bin
CONFIG ?= configs/cutsel.yaml

.PHONY: run test lint install postgres

run: install  ## Train and evaluate. Pass overrides as ARGS="--task.instances=DIR".
	$(BIN)/python scripts/fit.py --config $(CONFIG) $(ARGS)

test: lint postgres  ## Run the linters and every test.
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

postgres: install  ## Install a PostgreSQL server's programs, unless the machine has them.
	@$(BIN)/python lit_rl/tasks/joinorder/db/binaries.py 2>/dev/null || \
	if command -v apt-get >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y postgresql; \
	elif command -v brew >/dev/null; then brew install postgresql; \
	else $(BIN)/python lit_rl/tasks/joinorder/db/binaries.py; fi

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("lit_rl needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
