PYTHON ?= python3
# PowerContext needs a SQLite that can load extensions, which not every build of Python has.
PEER_PYTHON ?= /usr/bin/python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-torch test-all lint constraints

demo: $(VENV)/.product
	$(BIN)/scopefuse demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# The tests that kill jobs and clusters, or need an S3 server, a PowerContext server or `chromium`.
# The fault harness among them needs root, and Debian's iproute2, nftables and libfaketime.
test-slow: $(VENV)/.dev .seaweedfs/bin/weed .powercontext/bin/powercontext
	$(BIN)/pytest -m slow

# The tests that need PyTorch, and only those.
test-torch: $(VENV)/.torch
	$(BIN)/pytest -m torch

test-all: test test-slow test-torch

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the versions that are installed now, without a build's label such as +cpu.
constraints: $(VENV)/.torch
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

.seaweedfs/bin/weed:
	micromamba create --quiet --yes --prefix $(CURDIR)/.seaweedfs --channel conda-forge seaweedfs

.powercontext/bin/powercontext:
	$(PEER_PYTHON) -m venv .powercontext
	.powercontext/bin/pip install --quiet --constraint tests/powercontext-constraints.txt 'powercontext[server,cli]'

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.product

$(VENV)/.torch: $(VENV)/.dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,torch]'
	touch $@
