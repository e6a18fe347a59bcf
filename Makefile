PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint gpu-check

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/pillgate demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs nothing, so that it also runs on a GPU machine with torch and no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m pillgate.inference.gpu $(OPTIONS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[train,dev]"
	touch $@
