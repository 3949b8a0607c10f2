# Needs only Python 3.11+ and make. The first target that you run sets up .venv.
PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= peers growth proofs planted_faults real_failures imports workspace pins viewer supervision faults evidence ledger

.PHONY: demo test test-slow test-services docs faults fuzz lint bench

demo: .venv/installed
	$(BIN)/blackbox demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup -m 'not live and not slow and not services'

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup -m 'slow and not live'

test-services: .venv/installed-dev
	$(BIN)/pytest -q -m services

docs: .venv/installed-dev
	$(BIN)/python scripts/reference.py

faults: .venv/installed-dev
	$(BIN)/python benchmarks/faults.py

fuzz: .venv/installed-dev
	$(BIN)/pip install -q atheris
	@rm -rf build/fuzz; for name in streams values importers bundles; do $(BIN)/python benchmarks/fuzz.py $$name || exit; done
	@! ls build/fuzz | grep -e -

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	@missed=0; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || missed=1; done; exit $$missed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Blackbox needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/installed
