PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SIDE_BY_SIDE := --numprocesses 2 --dist worksteal

.PHONY: install demo test test-line lint gpu-check

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/pillgate demo

# tests/needs.py explains the markers.
test test-line: export OPENBLAS_NUM_THREADS = 1

test: $(INSTALLED)
	$(BIN)/pytest $(SIDE_BY_SIDE) -m "not (wall_clock or toolchain or browser or slow)"

# The wall-clock tests run one at a time, so that nothing trains or compiles beside them.
test-line: $(INSTALLED)
	$(BIN)/pytest $(SIDE_BY_SIDE) -m "(toolchain or browser or slow) and not wall_clock"
	$(BIN)/pytest -m wall_clock

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs nothing, so that it also runs on a GPU machine with torch and no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m pillgate.training.gpu_check $(OPTIONS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[train,s7,ethernet-ip,dev]"
	$(BIN)/python -c "import pillgate.daemon.workers.acquisition as grabber; grabber.compile_all()"
	touch $@
