PYTHON ?= python3
PYTHONS ?= $(PYTHON)
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
FLOORS := .venv-floors
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test test-torch examples causes torch test-floors check-floors lint docs proto wheels check-install benchmark clean

demo: $(VENV)/.installed
	$(BIN)/dbthroughput demo

# The tests start thousands of processes, which must not each compile the source.
# Many of them sleep, so there are more at a time than there are cores.
test: $(VENV)/.installed-test
	$(BIN)/python -m compileall -q src tests/support
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m "not torch" $(TESTS)

# Each of these imports PyTorch several times, which takes longer than all else that it does.
test-torch: torch
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m torch

examples: torch
	$(BIN)/pytest --numprocesses 2 tests/examples_in_docs.py

causes: torch
	$(BIN)/pytest tests/causes_in_scripts.py

torch: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet $(shell sed -n 's/^test-torch = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)

# The tests on the oldest Python, with each dependency at the lowest version that we allow.
test-floors: $(FLOORS)/floors.txt
	PIP_CONSTRAINT=$(abspath $<) $(MAKE) test VENV=$(FLOORS)

# Enough of them to use each dependency.
check-floors:
	$(MAKE) test-floors TESTS="tests/records tests/report tests/cli/test_main.py \
	  tests/backends/test_conformance.py::test_every_byte_of_every_size_is_read_and_nothing_is_written \
	  tests/backends/test_row_formats.py \
	  tests/measure/test_profilers.py::test_a_run_too_short_to_sample_still_succeeds"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src tests/typed_caller.py
	$(BIN)/lint-imports
	$(BIN)/python proto/generate.py --check
	$(BIN)/python docs/generate.py --check

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/generate.py

proto: $(VENV)/.installed-dev
	$(BIN)/python proto/generate.py

# An sdist, and from it a manylinux wheel for each of PYTHONS, in dist.
wheels: $(VENV)/.installed-dev
	rm -rf dist build/wheels
	$(BIN)/python -m build --sdist . >/dev/null
	for python in $(PYTHONS); do \
	  $$python -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir build/wheels dist/*.tar.gz || exit; \
	done
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheels/*.whl

check-install: wheels
	tests/check_install.sh $(PYTHONS)

benchmark: $(VENV)/.installed-dev torch
	$(BIN)/python benchmarks/run.py $(FIGURES)

clean:
	rm -rf $(VENV) $(FLOORS) build dist benchmarks/work src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-test: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $(VENV)/.installed $@

$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $(VENV)/.installed $(VENV)/.installed-test $@

$(FLOORS)/floors.txt: pyproject.toml
	$(OLDEST_PYTHON) -m venv $(FLOORS)
	sed -n '/^dependencies/,/^test/p' $< | grep -o '"[^"]*>=[^"]*"' | tr -d '"' | sed 's/>=/==/' >$@
