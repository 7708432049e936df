PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
QUICK_TESTS := tests/test_*.py tests/schema tests/tables tests/stats tests/monitors tests/golden \
	tests/audit/sealing tests/consumer/test_format_contract.py \
	tests/explainers/test_shapley.py tests/registration/test_bundles.py

.PHONY: demo stack quick test lint

# On a terminal it goes on serving the review pages until Ctrl-C.
demo: $(VENV)/.core
	@if [ -t 1 ]; then $(BIN)/skewlight demo; else $(BIN)/skewlight demo --no-serve; fi

# Kafka, PostgreSQL, the four roles, Prometheus, Alertmanager and Grafana, in Docker.
stack:
	$(PYTHON) deploy/stack.py

# The tests that need no server and little time.
quick: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile -k "not postgres and not kafka" $(QUICK_TESTS)

# Everything on TensorFlow, then what touches Keras again on JAX.
test: $(VENV)/.test
	KERAS_BACKEND=tensorflow $(BIN)/pytest --numprocesses 2 --dist loadfile
	KERAS_BACKEND=jax $(BIN)/pytest tests/explainers/test_shapley.py tests/explainers/test_gradients.py \
		tests/explainers/test_method_choice.py tests/models/test_kernel.py tests/models/test_keras.py \
		tests/models/test_tensorflow.py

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
