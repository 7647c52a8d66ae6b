# Every target sets up what it needs in .venv. Name an interpreter with `make PYTHON=...`.
BIN := .venv/bin
CANDIDATES = $(PYTHON) python3 python3.13 python3.12 python3.14 python3.15 \
	$(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1[2-5]*/bin/python3)
SUPPORTED := import sys, ensurepip; sys.exit(not (3, 12) <= sys.version_info < (3, 16))
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# The workers already fill the processors.
PYTEST := $(ONE_THREAD) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lowest lint docs notebooks bench
.PRECIOUS: .venv/with-%

demo: .venv/with-package
	$(BIN)/python docs/demo.py

test: .venv/with-test
	$(PYTEST) -m "not slow"

# The long Monte Carlo studies, and the tests that spend most of their time compiling.
test-slow: .venv/with-test
	$(PYTEST) -m slow

# The smoke test, on the oldest releases that pyproject.toml allows and that have wheels.
lowest: .venv/with-uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct \
		--only-binary :all: --editable .
	MPLBACKEND=Agg $(ONE_THREAD) build/lowest/bin/python tests/smoke.py

# The manual opens at build/html/docs/index.html. Sphinx runs the quickstart and the guides, and
# pytest runs the examples of the other pages and of the docstrings.
docs: .venv/with-docs
	rm -rf docs/api
	$(ONE_THREAD) $(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . build/html
	MPLBACKEND=Agg $(PYTEST) --doctest-modules pymc_epgig docs/test_manual.py

# This leaves the stored notebooks as they are.
notebooks: .venv/with-docs
	$(PYTEST) notebooks

# This rewrites the tables in benchmarks/results. benchmarks/README.md describes DATA, PAGES and the peers.
export PEERS ?= peers/bin/python
export ADELIE ?= adelie/bin/python
export BGLR ?= Rscript
bench: .venv/with-test
	@test -d "$(DATA)" || { echo "Name the folder of the data sets: make bench DATA=..."; exit 1; }
	$(ONE_THREAD) $(BIN)/python -m benchmarks $(PAGES)

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@for python in $(CANDIDATES); do \
		if "$$python" -c '$(SUPPORTED)' 2>/dev/null; then exec "$$python" -m venv .venv; fi; \
	done; \
	echo "Install Python 3.12 or 3.13 with its venv module (from python.org, or by"; \
	echo "'pyenv install 3.12' or 'apt install python3.12-venv'), then run make again."; exit 1

.venv/with-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/with-uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'uv>=0.8,<1'
	@touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
