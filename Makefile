PYTHON ?= python3
BIN := .venv/bin
# The tests start many interpreters, which may not be allowed to write bytecode themselves.
PYTEST := $(BIN)/python -m compileall -qq lit_rl callbacks configs tests && OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y
CONFIG ?= configs/cutsel.yaml

.PHONY: run test test-all lint install postgres pgbouncer browser python

run: install  ## Train and evaluate. Pass overrides as ARGS="--task.instances=DIR".
	$(BIN)/python scripts/fit.py --config $(CONFIG) $(ARGS)

test: lint postgres pgbouncer browser python  ## Run the linters, and all tests but the slow ones.
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: lint postgres pgbouncer browser python  ## Run those too.
	$(PYTEST) $(ARGS)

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
	if command -v apt-get >/dev/null; then $(APT_INSTALL) postgresql; \
	elif command -v brew >/dev/null; then brew install postgresql; \
	else $(BIN)/python lit_rl/tasks/joinorder/db/binaries.py; fi

pgbouncer:  ## Install PgBouncer for the tests through a pooler. Without it they skip.
	@PATH="$$PATH:/usr/sbin"; command -v pgbouncer >/dev/null || \
	if command -v apt-get >/dev/null; then $(APT_INSTALL) --no-install-recommends pgbouncer; \
	elif command -v brew >/dev/null; then brew install pgbouncer; fi || true

browser:  ## Install Chromium for the report's tests. Without it they skip.
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
	! command -v apt-get >/dev/null || { $(APT_INSTALL) --no-install-recommends chromium; } || true

python:  ## Get the newest Python, for the runtime's tests. Without it they take an installed one.
	@test -x build/python/bin/python || ! command -v micromamba >/dev/null || \
	micromamba create --quiet --yes --prefix build/python --channel conda-forge python || true

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("lit_rl needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	@# pip would compile on one core. Some libraries hold files for a newer Python, which fail.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@
