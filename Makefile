PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint

demo: $(VENV)/.check
	@echo "--- before"
	@grep -v '^//' examples/attention.mlir
	@echo "--- after"
	@$(VENV)/bin/xrewrite-opt --scale-fold --explain --check examples/attention.mlir

test: $(VENV)/.test
	$(VENV)/bin/pytest -q -n auto --dist worksteal
	$(VENV)/bin/lit -sv tests/filecheck

lint: $(VENV)/.lint $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/pyright

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
