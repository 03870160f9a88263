PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-all lint weights docs bench bench-quality bench-search bench-platform

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/study run demo

test: install
	$(BIN)/python -m pytest -m 'not slow'

test-slow: install
	$(BIN)/python -m pytest -m slow

test-all: test test-slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that use real pretrained weights are skipped until these are here.
weights: install
	$(BIN)/study fetch cpu --set diffusion.vae=stabilityai/sd-vae-ft-mse --set 'evaluation.metrics=[fd_dinov2]'

docs: install
	$(BIN)/python -c 'from study.cli.template import reference; print(reference(), end="")' > docs/settings.md

# docs/performance.md explains these. Run them on a quiet machine.
bench: install
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.studies

bench-quality: weights
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.winner

bench-search: install
	$(BIN)/python -m benchmarks.searches

bench-platform: install
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.twins

# The checks that need a GPU, in parts meant to take under ten minutes each. They install and download nothing, and
# import neither Ray nor MLflow. They run in .venv, or in PYTHON if that is given or there is no .venv.
#   make gpu-check-resume PYTHON=python3 RESULTS=/some/folder
#   make gpu-check DEVICE=cpu    # a rehearsal at the smallest sizes
DEVICE = cuda
RESULTS = gpu-results
CHECK_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))
CHECK := GPU_CHECK_DEVICE=$(DEVICE) $(CHECK_PYTHON) -m pytest --verbose --durations=5
LOOPS := $(CHECK_PYTHON) -m benchmarks.loops --turns 1
LOOP_ROWS := csgan_train diffusion_train diffusion_sample regressor_train
MODEL_PARTS := $(addprefix gpu-check-,generators resume features study)
LARGE_LOOP_PARTS := $(addprefix gpu-check-loops-,$(LOOP_ROWS))
GPU_PARTS := gpu-check-tests $(MODEL_PARTS) gpu-check-loops-small $(LARGE_LOOP_PARTS)

.PHONY: gpu-check gpu-present $(GPU_PARTS)
.NOTPARALLEL:

gpu-check: $(GPU_PARTS)

$(GPU_PARTS): gpu-present

gpu-present:
ifneq ($(DEVICE),cpu)
	@$(CHECK_PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else f"PyTorch {torch.__version__} finds no GPU. To rehearse on the CPU: make gpu-check DEVICE=cpu")'
endif

gpu-check-tests:
	$(CHECK) --junitxml $(RESULTS)/tests.xml tests/trainables/test_loop.py -k on_$(DEVICE)

$(MODEL_PARTS): gpu-check-%:
	$(CHECK) --junitxml $(RESULTS)/$*.xml tests/gpu/check_$*.py

gpu-check-loops-small:
	$(LOOPS) --output $(RESULTS)/loops-small.json --size small $(LOOP_ROWS)

$(LARGE_LOOP_PARTS): gpu-check-loops-%:
	$(LOOPS) --output $(RESULTS)/loops-$*.json --size $(if $(filter cpu,$(DEVICE)),small,large) $*
