# Each target makes what it needs of .venv, at the versions in requirements.lock. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint conformance bench package lock clean

demo: $(VENV)/has-cuda
	$(BIN)/abreast demo

test: $(VENV)/has-dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(VENV)/has-dev
	$(BIN)/python -m conformance $(ARGS)

bench: $(VENV)/has-dev
	$(BIN)/python -m benchmarks $(ARGS)

# Builds the wheel, and runs its demo in a new environment outside the checkout.
package: $(BIN)/pip
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	elsewhere=$$(mktemp -d) && trap 'rm -rf "$$elsewhere"' EXIT && $(PYTHON) -m venv "$$elsewhere" && \
	"$$elsewhere/bin/pip" install --quiet --constraint requirements.lock dist/*.whl && \
	cd "$$elsewhere" && bin/abreast demo

# Keeps the versions that still suit pyproject.toml. ARGS=--upgrade moves them all on.
lock: $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --all-extras --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml $(ARGS)

clean:
	rm -rf $(VENV) dist .conformance .hypothesis .*_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[$*]"
	touch $@
