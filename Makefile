PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE_SOURCES := setup.py $(shell find csrc -type f)
NATIVE_MISSING := $(if $(wildcard quorum/native/*.so),,missing-library)

.PHONY: setup demo test lint missing-library

setup: $(INSTALLED)

demo: setup
	$(BIN)/python demo/demo.py

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# An editable install also compiles the native libraries, into quorum/native.
$(INSTALLED): pyproject.toml $(NATIVE_SOURCES) $(NATIVE_MISSING) | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
