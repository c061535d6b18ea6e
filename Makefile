PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench

install: .venv/.requirements

demo: install
	$(BIN)/snakemake -c all --quiet rules host reason --config preset=demo -- figures/fig1.pdf results/reports/mnist.html
	@echo
	@$(BIN)/pacsmooth show results/runs/mnist
	@echo
	@echo "Figure        figures/fig1.pdf"
	@echo "Report        results/reports/mnist.html"
	@echo "Certificates  results/runs/*/certificate.json"

# Tests run side by side. Those of one file stay together, since they share costly fixtures.
test: .venv/.requirements-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile

bench: .venv/.requirements-dev
	$(BIN)/python -m benchmarks

# An empty file records that envs/NAME.txt is installed.
.venv/.requirements .venv/.requirements-dev: .venv/.%: envs/%.txt envs/requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --requirement $< --editable .
	@touch $@ .venv/.requirements

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "pacsmooth needs Python 3.11 or newer, and '$(PYTHON)' is not. Name one: make PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
	@echo "The first install takes a few minutes: torch is several GB."
