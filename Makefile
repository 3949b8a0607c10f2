# Needs only Python 3.11+ and make. The first target that you run sets up .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS ?= peers growth service search retention large_result proofs warm tool_search planted_faults source_bugs fixes ranking imports confinement workspace memory pins viewer supervision containment faults evidence edit_review ledger

.PHONY: demo test test-slow test-services test-frameworks test-install docs weights faults fuzz lint bench

demo: $(VENV)/installed
	$(BIN)/blackbox demo

PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

# A trial is a fork of the test's process, and costs more with each module that this has loaded. So the folders that
# run many trials, or load the frameworks, get processes of their own.
LARGE = tests/trace tests/guardian tests/store tests/importers tests/asking tests/evidence
QUICK = $(PYTEST) -m 'not live and not slow and not services'
test: $(VENV)/installed-dev
	@failed=; for folders in 'tests/capture' '$(LARGE)'; do $(QUICK) $$folders || failed=1; done; \
	$(QUICK) $(addprefix --ignore ,tests/capture $(LARGE)) && [ -z "$$failed" ]

APART = tests/capture tests/fixing tests/causes tests/regression tests/guardian tests/providers tests/sandbox tests/viewer
test-slow: export MCP_1 = $(abspath $(VENV)/mcp-1)
test-slow: export OLD_PYTEST = $(abspath $(VENV)/pytest-7)
test-slow: $(VENV)/installed-dev $(VENV)/mcp-1 $(VENV)/pytest-7 $(VENV)/node_modules/axe-core
	@failed=; for folder in $(APART); do $(PYTEST) -m 'slow and not live' $$folder || failed=1; done; \
	$(PYTEST) -m 'slow and not live' $(addprefix --ignore ,$(APART)) && [ -z "$$failed" ]

test-services: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m services

test-frameworks: $(VENV)/installed-dev
	$(BIN)/pip install -q uv
	$(BIN)/pytest -q tests/frameworks/table.py

test-install: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup tests/installed_manual.py

docs: $(VENV)/installed-dev
	$(BIN)/python scripts/reference.py
	$(BIN)/python scripts/api_reference.py
	$(BIN)/python scripts/settings_reference.py

weights: $(VENV)/installed-dev
	$(BIN)/python benchmarks/ranking.py --write

faults: $(VENV)/installed-dev
	$(BIN)/python benchmarks/faults.py

fuzz: $(VENV)/installed-dev
	$(BIN)/pip install -q atheris
	@rm -rf build/fuzz; for name in streams values importers readers bundles; do $(BIN)/python benchmarks/fuzz.py $$name || exit; done
	@! ls build/fuzz | grep -e -

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	@missed=0; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || missed=1; done; exit $$missed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Blackbox needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# The older major version of mcp, which cannot be installed beside the newer.
$(VENV)/mcp-1: | $(BIN)/pip
	$(BIN)/pip install -q --no-deps --target $@ 'mcp<2' httpx-sse

# The oldest pluggy that pytest 7 is commonly installed with, for the plugin's test.
$(VENV)/pytest-7: | $(BIN)/pip
	$(BIN)/pip install -q --no-deps --target $@ 'pytest==7.4.4' 'pluggy==1.0.0'

# The accessibility checker of the browser tests, which skip without it.
$(VENV)/node_modules/axe-core: | $(BIN)/pip
	! command -v npm > /dev/null || npm install --prefix $(VENV) --no-save --no-audit --no-fund axe-core@4

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/python -m compileall -q blackbox cli importers
	@touch $@ $(VENV)/installed
