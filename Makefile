PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# `make test LOCK=` installs what pip resolves without constraints, as `pip install .` does.
LOCK ?= requirements.lock
INSTALL := $(BIN)/python -m pip install --quiet $(addprefix --constraint ,$(LOCK)) --editable

# The tests start hundreds of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lock

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) --version 2> /dev/null | grep -qF 'Python $(PYTHON_VERSION).' || { \
		echo 'millitune needs Python $(PYTHON_VERSION), and `$(PYTHON)` is missing or is another version.'; \
		echo 'Install it with `uv python install $(PYTHON_VERSION)`, `pyenv install $(PYTHON_VERSION)` or from python.org,'; \
		echo 'or name the interpreter: make PYTHON=/path/to/python$(PYTHON_VERSION)'; \
		exit 1; } >&2
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.lock
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) '.[cluster,dev]'
	touch $@

demo: install
	$(BIN)/tune dbscan
	$(BIN)/tune kalman --sampler gp
	$(BIN)/tune all
	$(BIN)/ablate --models probe,temporal --stress bystander
	$(BIN)/millitune report

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses 2

# Records the installed versions. torch's CUDA libraries and local suffixes are left out, so that any build of it fits.
lock:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip \
		| grep -Ev '^(nvidia-|cuda-|triton=)' | sed 's/+.*//' > requirements.lock
