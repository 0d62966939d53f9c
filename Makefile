PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= build/oldest

# The CUDA major version that the driver supports, or nothing without a driver. From 610, drivers say "CUDA UMD".
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA \(UMD \)\{0,1\}Version *: *\([0-9]*\).*/\2/p')
GPU_EXTRA := $(if $(filter-out 12,$(CUDA)),cu13,cu12)
DEMO_EXTRA := $(if $(CUDA),$(GPU_EXTRA),cpu)

.PHONY: demo test quick test-oldest lint docs gallery benchmark

demo: .venv/has-$(DEMO_EXTRA)
	$(BIN)/python examples/demo.py $${IMAGES:+"$$IMAGES"}

test: lint docs
	$(BIN)/pytest -q -n 2 --dist worksteal

quick: lint
	$(BIN)/pytest -q -n 2 --dist worksteal --quick

# On the oldest frameworks that interop/_versions.py allows, in an environment of its own.
# The pickle of tv_tensors is left out, since it holds KeyPoints, which that torchvision lacks.
test-oldest:
	test -x $(OLDEST)/bin/pip || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --editable ".[coco,parquet]" pytest "torch==2.4.0" "torchvision==0.19.0" "jax==0.6.1"
	$(OLDEST)/bin/pytest -q tests/interop/test_versions.py tests/interop/test_jax_devices.py tests/project/test_released.py tests/ops/test_roi.py -k "not emulated and not tv_tensors"

# Even without a GPU the tests need the GPU extra, to compile the kernels and to check our calls against it.
lint: .venv/has-dev-$(GPU_EXTRA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p gpuvision -p benchmarks -p examples -p tools
	$(BIN)/lint-imports

# mkdocstrings formats signatures with the ruff that it finds on the path.
docs: .venv/has-dev-$(GPU_EXTRA)
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build --strict

gallery: .venv/has-$(DEMO_EXTRA)
	$(BIN)/python -m tools.gallery

benchmark: .venv/has-dev-$(GPU_EXTRA)
	$(BIN)/python -m benchmarks.cpu $${IMAGES:+"$$IMAGES"}

# Compiling every module of the frameworks takes minutes, so Python compiles and caches only those that are imported.
unexport PYTHONDONTWRITEBYTECODE
comma := ,
.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[$(subst -,$(comma),$*)]"
	touch $@
