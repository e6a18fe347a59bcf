PYTHON ?= python3
BIN := .venv/bin
LIBRARIES := .venv/.libraries
INSTALLED := .venv/.installed
# Each of two workers has one core. A library's threads would only spin, waiting for the other worker's.
SIDE_BY_SIDE := OMP_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# Many containers set this. The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-line lint gpu-check

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/pillgate demo

# tests/needs.py explains the markers.
test test-line: export OPENBLAS_NUM_THREADS = 1

test: $(INSTALLED)
	$(SIDE_BY_SIDE) -m "not (wall_clock or toolchain or browser or slow)"

# The wall-clock tests run one at a time, so that nothing trains or compiles beside them.
test-line: $(INSTALLED)
	$(SIDE_BY_SIDE) -m "(toolchain or browser or slow) and not wall_clock"; status=$$?; \
	$(BIN)/pytest -m wall_clock && exit $$status

lint: $(LIBRARIES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs nothing, so that it also runs on a GPU machine with torch and no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m pillgate.training.gpu_check $(OPTIONS)

$(LIBRARIES): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[train,s7,ethernet-ip,dev]"
	touch $@

$(INSTALLED): $(LIBRARIES)
	$(BIN)/python -c "import pillgate.daemon.workers.acquisition as grabber; grabber.compile_all()"
	touch $@
