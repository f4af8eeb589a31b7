PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests and the figures use. The package itself allows a wide range.
TORCH ?= torch==2.13.0
EXTRA ?= dev
OLDEST := transformers==5.6.0
# Tiny models gain nothing from threads, so two processes share the tests.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

.PHONY: demo test test-oldest test-wheel lint docs dist reproduce dials speed tables

demo: $(VENV)/installed
	$(BIN)/tonesteer compare "Can you refund last week's fee?"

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

speed: $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps steering-vectors==0.12.2
	$(BIN)/pip install --quiet scikit-learn
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.waits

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
