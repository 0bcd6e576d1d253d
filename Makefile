PYTHON ?= python3
BIN := .venv/bin
# A build of torch from PyTorch's own index, such as cu126 or cpu. See docs/training.md.
TORCH =
TORCH_PIN := $(shell grep '^torch==' constraints.txt)
DEVICE = cuda
FLOORS = .venv/floors
EXTRAS = moses,hub,launchers,optuna,tensorboard,dashboard,benchmark,serve

.PHONY: reference demo install test test-quick test-floors floors gpu-check lint

demo: install
	$(BIN)/nat-train experiment=demo run_dir=runs/demo

install: .venv/.installed

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-quick: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal tests/unit

# The quick tests at the lowest versions that pyproject.toml allows, but for the pins in KEEP.
test-floors: floors
	$(FLOORS)/bin/pytest tests/unit

floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/pip install --quiet --no-deps uv $(KEEP)
	$(FLOORS)/bin/uv pip install --python $(FLOORS) --resolution lowest-direct --editable '.[$(EXTRAS)]'
	$(FLOORS)/bin/pip install --quiet pytest

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py --device $(DEVICE)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the tables of docs/config.md from the schema.
reference: install
	$(BIN)/python -m nat_lightning.config.reference docs/config.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.torch-%: constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH_PIN)+$* --index-url https://download.pytorch.org/whl/$*
	rm -f .venv/.torch-*
	touch $@

# torch goes first and by its exact version, so that pip takes a local build if it has one.
# The papers' presets need the moses extra. pytest comes too, so that gpu-check needs no network.
.venv/.installed: pyproject.toml constraints.txt $(TORCH:%=.venv/.torch-%) | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH_PIN)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[moses]' pytest
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
