PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo stack test lint

# On a terminal it goes on serving the review pages until Ctrl-C.
demo: $(VENV)/.core
	@if [ -t 1 ]; then $(BIN)/skewlight demo; else $(BIN)/skewlight demo --no-serve; fi

# Kafka, PostgreSQL, the four roles, Prometheus, Alertmanager and Grafana, in Docker.
stack:
	$(PYTHON) deploy/stack.py

# Everything on TensorFlow, then what touches Keras again on JAX.
test: $(VENV)/.test
	KERAS_BACKEND=tensorflow $(BIN)/pytest --numprocesses 2 --dist loadfile
	KERAS_BACKEND=jax $(BIN)/pytest tests/explainers/test_shapley.py tests/explainers/test_gradients.py \
		tests/models/test_keras.py

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Skewlight needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test,lint]'
	@touch $@ $(VENV)/.core
