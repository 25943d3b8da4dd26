PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-all quick lint docs bench

demo: .venv/installed
	$(BIN)/tastemap run demo

# Three workers for two cores, since the tests of Dagster's daemon mostly wait.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --no-loadscope-reorder

test: lint
	$(PYTEST) -m "not extended"

test-all: lint
	$(PYTEST)

# Every package, without the tests that start a pipeline run, a process or a browser.
quick: .venv/installed-test
	OMP_NUM_THREADS=1 TASTEMAP_TEST_DATA= $(BIN)/pytest -q -n 2 -m "not slow"

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-test
	$(BIN)/python scripts/generate_reference.py

# LensKit brings PyTorch, so the peers get an environment of their own.
bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks --peers .venv-peers/bin/python $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ .venv/installed

.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet "pip>=25.1"
	.venv-peers/bin/pip install --quiet --group peers
	touch $@
