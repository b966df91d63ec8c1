PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test lint proto check-install benchmark clean

demo: $(VENV)/.installed
	$(BIN)/dbthroughput demo

# The tests start thousands of processes, which must not each compile the source.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 4

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python proto/generate.py --check

proto: $(VENV)/.installed-dev
	$(BIN)/python proto/generate.py

# PYTHONS names the interpreters to try.
check-install: $(VENV)/.installed-dev
	BUILD="$(BIN)/python -m build" tests/check_install.sh $(or $(PYTHONS),$(PYTHON))

benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py $(FIGURES)

clean:
	rm -rf $(VENV) build dist benchmarks/work src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
