# Each target installs what it needs into .venv, once. CPU_ONLY=1 installs torch without its CUDA libraries.
PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --disable-pip-version-check

.PHONY: chat setup test lint pytest bench check-python

chat: .venv/installed
	@ls checkpoints/*/chatling.json >/dev/null 2>&1 || $(BIN)/python train.py
	@$(BIN)/python chat.py

setup: .venv/installed-dev

# In parallel, since mypy uses only one core.
test: setup
	@$(MAKE) --no-print-directory -j 2 lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

pytest: setup
	$(BIN)/pytest -q -ra -n 2 --dist worksteal

# make bench DATA=directory, laid out as docs/benchmarks.md says. ONLY="race decode" selects some benchmarks.
bench: setup
	$(BIN)/python -m benchmarks "$(DATA)" $(ONLY)

# An existing .venv keeps the interpreter that created it, so that one is checked in place of PYTHON.
check-python:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) -c 'import platform, sys; sys.version_info >= (3, 15) or sys.exit(\
	"chatling needs Python 3.15, but %s is Python %s. $(if $(wildcard .venv),Delete .venv and run,Run): make PYTHON=python3.15"\
	% (sys.executable, platform.python_version()))'

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | check-python $(BIN)/python
ifdef CPU_ONLY
	$(PIP_INSTALL) --constraint requirements.txt --index-url https://download.pytorch.org/whl/cpu torch
endif
	$(PIP_INSTALL) -r requirements.txt -e .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(PIP_INSTALL) -r requirements-dev.txt
	@touch $@
