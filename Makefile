# Every target creates .venv itself, with the version in .python-version, or else with python3.
# To choose the interpreter: make test PYTHON=python3.12
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
LATEST_PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: quickstart test test-install docs cuda

quickstart: .venv/installed
	$(BIN)/zoo train quickstart
	@echo
	@echo "That model learned synthetic labels. After 'source .venv/bin/activate', try:"
	@echo "  zoo score photo.jpg"
	@echo "  zoo explain photo.jpg --out map.png"
	@echo "  zoo compare quickstart --vary model.layers=mlp,gcn,gat --out runs/layers"
	@echo "  zoo train uhd-gcn-small data.labels=scores.csv"
	@echo "  zoo list"

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

test-install:
	bash tests/install.sh $(LATEST_PYTHON)

docs: .venv/installed-dev
	$(BIN)/python docs/generate_api.py

cuda: .venv/installed-dev
	$(BIN)/python -c "import torch; exit(0 if torch.cuda.is_available() else 'No CUDA device.')"
	$(BIN)/python -m pytest -q tests/cuda/test_cuda.py
	$(BIN)/python benchmarks/speed.py scoring fine-tuning --untrained --device cuda --precision bf16
	$(BIN)/python benchmarks/speed.py directory --untrained --device cuda

.venv/installed: pyproject.toml hatch_build.py | $(BIN)/pip
	$(BIN)/python -m pip install -e .
	@touch $@

.venv/installed-dev: pyproject.toml hatch_build.py | $(BIN)/pip
	$(BIN)/python -m pip install -e ".[dev]"
	@touch $@ .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 12))" || \
		{ echo "PYTHON=$(PYTHON) must be Python 3.12 or later." >&2; exit 1; }
	$(PYTHON) -m venv .venv
