PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
DEVICE ?= cpu
BIN := .venv/bin
INSTALLED := .venv/installed
INTERPRETER := .venv/bin/python$(PYTHON_VERSION)
GENERATOR := .venv/generator/bin/openapi-python-client
INSTALL := $(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt
PROTOC := $(BIN)/python -m grpc_tools.protoc --proto_path=proto
STUBS := services
CLIENT := api/slicewise_client

.PHONY: help venv serve test lint format proto client docs bench faults load fuzz

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-7s %s\n", $$1, $$2}' Makefile

serve: $(INSTALLED) ## Start the service on port 8000; flags go in ARGS
	exec $(BIN)/slicewise serve $(ARGS)

# More threads, or idle ones that spin, would take the cores from the other processes.
test: $(INSTALLED) $(GENERATOR) ## Run the tests; ARGS="-m slow" runs the longest ones, which are otherwise left out
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 4 $(ARGS)

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

proto: $(INSTALLED) ## Generate the gRPC stubs from proto/
	$(PROTOC) --python_out=$(STUBS) --pyi_out=$(STUBS) proto/slicewise/v1/*.proto
	$(PROTOC) --grpc_python_out=$(STUBS) proto/slicewise/v1/service.proto

client: $(INSTALLED) ## Generate the client's methods and the CLI's fields from the operations
	$(BIN)/python -m slicewise_api.codegen $(CLIENT)
	$(BIN)/ruff check --quiet --config pyproject.toml --fix-only $(CLIENT)/types.py $(CLIENT)/operations.py
	$(BIN)/ruff format --quiet --config pyproject.toml $(CLIENT)/types.py $(CLIENT)/operations.py

docs: $(INSTALLED) ## Build the manual into site/
	$(BIN)/zensical build --clean --strict

bench: $(INSTALLED) ## Time the library against POT, NumPy and torch (about ten minutes); takes DEVICE=cuda:N
ifeq ($(DEVICE),cpu)
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.spaces $(ARGS)
	$(BIN)/python -m benchmarks.kernels
else
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE) $(ARGS)
	$(BIN)/python -m benchmarks.gpu_routing --device $(DEVICE)
endif

faults: $(INSTALLED) ## Run 200 jobs in each mode under kills and pauses (about seven minutes)
	$(BIN)/python -m tests.faults $(ARGS)

load: $(INSTALLED) ## Load each mode with 64 clients, and then overload it (about half an hour)
	$(BIN)/python -m benchmarks.load $(ARGS)

fuzz: $(INSTALLED) ## Send generated requests by both protocols (about ten minutes)
	$(INSTALL) --editable '.[fuzz]'
	FUZZ_CALLS=500 $(BIN)/pytest tests/rpc/test_any_message.py
	$(BIN)/python -m tests.fuzz

venv: $(INTERPRETER)

# --clear replaces an environment that another version of Python made.
$(INTERPRETER):
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null \
		|| { echo "Install Python $(PYTHON_VERSION) with its venv module, so that python$(PYTHON_VERSION) is on PATH." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): pyproject.toml constraints.txt .python-version | $(INTERPRETER)
	$(INSTALL) --no-compile --editable '.[dev]'
	@# transformers holds tokenizers below 1.0, so one test uses this copy of the latest release.
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/latest-tokenizers tokenizers==1.0.1
	touch $@

# It has its own environment, because it requires an older httpx.
$(GENERATOR): | $(INTERPRETER)
	$(INTERPRETER) -m venv .venv/generator
	.venv/generator/bin/pip install --quiet --only-binary :all: openapi-python-client==0.29.1
