PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet install --constraint constraints.txt
SERVICES := .services
SERVERS := minio-server minio-client etcd kubernetes-server kubernetes-client seaweedfs=4.18
PYTEST := PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(SERVICES)/bin:$$PATH" \
	pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all test-gpu bytecode image-parts lint format services generated constraints

demo: $(VENV)/.installed
	$(BIN)/userfold demo

test: bytecode
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: bytecode services
	$(PYTEST) -m slow $(ARGS)

test-all: bytecode services
	$(PYTEST) $(ARGS)

# The tests start many processes, and PYTHONDONTWRITEBYTECODE would have each compile it all.
bytecode: $(VENV)/.dev
	$(BIN)/python -m compileall -q cli components core pipelines

# The base system and the wheels that the container tests build their image from.
image-parts: $(VENV)/.dev services
	cd tests && ../$(BIN)/python -c 'from support import containers; containers.fetch_image_parts()'

# For a machine with an NVIDIA GPU. Without one it fails, and says why.
test-gpu: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest --require-gpu -m cuda $(ARGS)
	$(BIN)/python benchmarks/training.py --device cuda --cases limit tabm folds

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# The compiled YAML and the spec reference, which a test compares with the code.
generated: $(VENV)/.installed
	$(BIN)/python scripts/generate.py

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "userfold needs Python 3.11 or newer. Try: make PYTHON=python3.11"; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@# Alone and first, so that a CPU build offered to pip is taken rather than one with CUDA.
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(PIP) --editable '.[dev]'
	touch $@

ifeq ($(shell command -v micromamba),)
services:
	@echo "micromamba is not installed, so tests that need a server not on PATH will be skipped."
else
services: $(SERVICES)/.installed
endif

$(SERVICES)/.installed: Makefile
	rm -rf $(SERVICES)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SERVICES) --channel conda-forge $(SERVERS)
	@# Its faults are what `doctor` must find.
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SERVICES)/old-seaweedfs --channel conda-forge seaweedfs=4.09
	@# The server needs older libraries than userfold does.
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SERVICES)/mlflow --channel conda-forge mlflow=3.10
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SERVICES)/databases --channel conda-forge postgresql=18 mongodb=8
	touch $@

# Pins whatever .venv holds now. Upgrade there, run the tests, then run this.
constraints:
	{ echo "# The exact versions that are tested. Written by 'make constraints'."; \
	  $(BIN)/python -m pip freeze --all --exclude pip --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt
