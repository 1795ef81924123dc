PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --constraint constraints.txt

.PHONY: run install test test-full lint bench gpu-check

run: .venv/installed
	$(BIN)/stretto serve $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

test-full: .venv/installed-dev
	$(BIN)/pytest -m "" $(ARGS)

lint: .venv/installed-dev .links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .links && ../$(BIN)/mypy --config-file ../pyproject.toml -p stretto

bench: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/step.py
	$(BIN)/python benchmarks/over_http.py

# Runs offline and installs nothing: $(PYTHON) needs torch, triton, numpy and pytest.
gpu-check: export PYTHONPATH := $(CURDIR)/.links:$(CURDIR)/tests
gpu-check: .links
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device found.')"
	$(PYTHON) -P -m pytest -m gpu tests/test_kernel*.py tests/test_gpu.py
	$(PYTHON) benchmarks/device.py $(MODEL)

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Stretto needs Python 3.11 or later: try make PYTHON=python3.12')"
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[all]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[dev]"
	touch $@ .venv/installed

# The source folders under their installed names, for mypy and for running without an install.
.links:
	mkdir -p .links/stretto
	for part in server engine models kernels; do ln -s ../../$$part .links/stretto/$$part; done
