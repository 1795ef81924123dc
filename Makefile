PYTHON ?= python3
TARGET ?= cuda
BENCH ?= networks launches dry_run fairness busy_host sizing word_times collection text over_http
BIN := .venv/bin
PIP := $(BIN)/pip install --constraint constraints.txt
# Most of the tests' models are too small to gain from threads, so each core takes whole files.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

.PHONY: run install install-dev test test-full lint bench soak gpu-check docker

run: .venv/installed
	$(BIN)/stretto serve $(ARGS)

install: .venv/installed

install-dev: .venv/installed-dev

test: .venv/installed-dev
	$(PYTEST) --maxprocesses 4 $(ARGS)

# Real-size models take several GB in each process.
test-full: .venv/installed-ray .venv/frameworks/installed
	$(PYTEST) --maxprocesses 2 -m "" $(ARGS)

lint: .venv/installed-dev .links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .links && ../$(BIN)/mypy --config-file ../pyproject.toml -p stretto

bench: .venv/installed-dev
	for part in $(BENCH); do PYTHONPATH=tests $(BIN)/python benchmarks/$$part.py || exit; done

soak: .venv/installed-dev
	$(BIN)/python tests/soak.py $(ARGS)

docker:
	docker build --file docker/Dockerfile --target $(TARGET) --tag stretto:$(TARGET) .

# Runs offline and installs nothing: $(PYTHON) needs torch, triton, numpy and pytest.
gpu-check: export PYTHONPATH := $(CURDIR)/.links:$(CURDIR)/tests
gpu-check: .links
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device found.')"
	$(PYTHON) -P -m pytest -m gpu tests/test_kernels tests/test_*/test_gpu*.py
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

.venv/installed-ray: .venv/installed-dev
	$(PIP) --editable ".[dev,ray]"
	touch $@

# Pipecat and LiveKit pin other versions of our dependencies, so they get an environment of their own.
.venv/frameworks/installed: tests/frameworks/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/frameworks
	.venv/frameworks/bin/pip install --requirement $<
	.venv/frameworks/bin/pip install --no-deps pipecat-ai==1.19.0
	touch $@

# The source folders under their installed names, for mypy and for running without an install.
.links:
	mkdir -p .links/stretto
	for part in server engine models kernels; do ln -s ../../$$part .links/stretto/$$part; done
