PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint format docs bench lock

run: .venv/.run
	@exec $(BIN)/leastwise serve $(if $(PORT),--port $(PORT))

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: .venv/.dev
	$(BIN)/python -m tests.reference > .venv/openapi.md
	mv .venv/openapi.md openapi.md

bench: .venv/.dev
	$(BIN)/python -m benchmarks.headline

# Pins the newest versions that pyproject.toml allows. Needs uv.
lock:
	rm -f requirements/*.txt
	uv pip compile -q pyproject.toml $(LOCK) --extra dask --group dev -o requirements/dev.txt
	uv pip compile -q pyproject.toml $(LOCK) -c requirements/dev.txt -o requirements/run.txt

LOCK := --universal --python-version 3.11 --no-header --no-annotate

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv .venv

.venv/.%: requirements/%.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement $<
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@
