PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-old lint

demo: $(VENV)/.check
	@echo "--- before"
	@grep -v '^//' examples/attention.mlir
	@echo "--- after"
	@$(VENV)/bin/xrewrite-opt --scale-fold --explain --check examples/attention.mlir

test: $(VENV)/.test
	$(VENV)/bin/pytest -q -n auto --dist worksteal
	$(VENV)/bin/lit -sv tests/filecheck

# The oldest onnxruntime needs an older numpy than we do, and so an environment of its own.
test-old: $(VENV)/.test
	$(PYTHON) -m venv $(VENV)/old
	$(VENV)/old/bin/python -m pip install --quiet 'onnxruntime==1.17.*' 'numpy<2'
	OLD_RUNTIME_PYTHON=$(VENV)/old/bin/python $(VENV)/bin/pytest -q tests/unit/test_targets.py -k oldest_release

lint: $(VENV)/.lint $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/pyright

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
