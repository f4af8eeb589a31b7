PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests and the figures use. The package itself allows a wide range.
TORCH ?= torch==2.13.0
EXTRA ?= dev
OLDEST := transformers==5.6.0
PEERS := steering-vectors==0.12.2 repeng==0.4.0 repsteer==0.2.4 saklas==5.3.0
# Tiny models gain nothing from threads, so two processes share the tests.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

.PHONY: demo test test-oldest test-wheel lint docs dist reproduce dials speed serving
.PHONY: screenshot tables

demo: $(VENV)/installed
	$(BIN)/tonesteer compare "I was charged twice. What now?"

test: $(VENV)/installed-$(EXTRA)
	$(PYTEST) $(ARGS)

test-oldest:
	$(MAKE) test VENV=$(VENV)-oldest EXTRA=test PINS=$(OLDEST) \
		ARGS='-m "not pretrained and not newest"'

# The built wheel, from outside the checkout, so that a missing data file shows.
test-wheel: dist $(VENV)/installed
	rm -rf build/wheel
	$(BIN)/pip install --quiet --no-deps --target build/wheel dist/*.whl
	cd build/wheel && $(abspath $(BIN))/python -m tonesteer compare "Is my order on its way?"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build

# The wheel is built from the sdist, so a file missing from either shows in test-wheel.
dist: | $(BIN)/python
	rm -rf dist
	$(BIN)/pip install --quiet build twine
	$(BIN)/python -m build
	$(BIN)/twine check --strict dist/*

# DATA is the folder of public data that docs/results.md describes.
reproduce: $(VENV)/installed
	$(BIN)/python -m benchmarks.reproduce $(if $(DATA),--data $(DATA)) $(ARGS)

dials: $(VENV)/installed
	$(BIN)/python -m benchmarks.make_dials

# The peers go in past their pins on other releases of transformers.
speed: $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps $(PEERS)
	$(BIN)/pip install --quiet scikit-learn gguf
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed --short --dtype float32
	$(BIN)/python -m benchmarks.speed --short --model openai-community/gpt2
	$(BIN)/python -m benchmarks.speed --short --model openai-community/gpt2 --dtype float32
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.waits

serving:
	.ci/vllm --install
	VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo .venv-vllm/bin/python -m benchmarks.serving

screenshot: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.screenshot

tables: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.tables

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
