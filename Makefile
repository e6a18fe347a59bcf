PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# These keep no clock and need no taught recipe, so they run in the time that the others leave idle.
UNTIMED := tests/core tests/imaging tests/calibration tests/records tests/rig tests/test_wheel.py \
	$(patsubst %,tests/acquisition/test_%.py,clutter lookout strip) tests/cli/test_teach.py \
	$(patsubst %,tests/daemon/test_%.py,belt cascade config courier indexer will) \
	$(patsubst %,tests/inference/test_%.py,band conditioning lesson losses metrics paper_presets threshold trainer verifier) \
	$(patsubst %,tests/inference/gpu/test_%.py,bindings checking kernel pipeline) \
	tests/plc/test_hostile_wire.py tests/plc/test_structured_text.py

.PHONY: install demo test lint gpu-check

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/pillgate demo

test: export OPENBLAS_NUM_THREADS = 1
test: $(INSTALLED)
	log=$$(mktemp); nice -n 19 $(BIN)/pytest $(UNTIMED) >$$log 2>&1 & \
	$(BIN)/pytest $(addprefix --ignore=,$(UNTIMED)); timed=$$?; \
	wait $$!; untimed=$$?; cat $$log; rm $$log; [ $$timed = 0 ] && [ $$untimed = 0 ]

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
	$(BIN)/pip install --editable ".[train,dev]"
	touch $@
