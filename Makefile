PYTHON ?= python3
BIN := .venv/bin
REPORT := results/gpu.md
SIZE := full
PART :=
# Tests run side by side. The tests of one file stay together, since they share costly fixtures.
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	echo "pacsmooth needs Python 3.11 or newer, and '$(PYTHON)' is not. Name one: make PYTHON=python3.12" >&2; \
	exit 1; }

.PHONY: install demo test lint pytest test-method bench gpu

install: .venv/.requirements

demo: install
	@$(BIN)/pacsmooth run -c all --config preset=demo -- figures/fig1.pdf results/reports/mnist.html
	@echo
	@$(BIN)/pacsmooth show results/runs/mnist

test: lint pytest

lint: .venv/.requirements-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/mypy

pytest: .venv/.compiled
	$(PYTEST)

# Collecting the tests once compiles them and the libraries that they import. Each worker would do so anew.
.venv/.compiled: .venv/.requirements-dev
	$(BIN)/pytest --collect-only --quiet --quiet
	@touch $@

test-method: .venv/.requirements-dev
	$(PYTEST) tests/certifying tests/stats tests/training

bench: .venv/.requirements-dev
	$(BIN)/python -m benchmarks

# `make gpu` installs nothing. It takes .venv if that is installed, unless PYTHON is given.
ifeq ($(origin PYTHON) $(wildcard .venv/.requirements),file .venv/.requirements)
gpu: PYTHON := $(BIN)/python
endif
gpu:
	@$(CHECK_PYTHON)
	@$(PYTHON) -m benchmarks.gpu --report "$(REPORT)" --size $(SIZE) --part "$(PART)"

# An empty file records that envs/NAME.txt is installed.
.venv/.requirements .venv/.requirements-dev: .venv/.%: envs/%.txt envs/requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --requirement $< --editable .
	@touch $@ .venv/.requirements

$(BIN)/pip:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	@echo "The first install takes a few minutes: torch is several GB."
