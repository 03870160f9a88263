PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint weights docs bench bench-quality bench-search bench-platform

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/study run demo

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that use real pretrained weights are skipped until these are here.
weights: install
	$(BIN)/study fetch cpu --set diffusion.vae=stabilityai/sd-vae-ft-mse --set 'evaluation.metrics=[fd_dinov2]'

docs: install
	$(BIN)/python -c 'from study.template import reference; print(reference(), end="")' > docs/settings.md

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
