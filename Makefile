PYTHON ?= python3
ARGS ?= -m gptj
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint

run: .venv/builtin.installed  ## Set up, then run the suite: make run ARGS="-m bert --gpu=h100"
	$(BIN)/pytest $(ARGS)

test: .venv/dev.installed  ## Set up, then run the project's own tests.
	$(BIN)/pytest tests -n 2 --dist=loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/builtin.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. PyTorch is several GB, so the first time takes a few minutes."
	$(INSTALL) --editable '.[builtin,server]'
	@touch $@

.venv/dev.installed: .venv/builtin.installed
	$(INSTALL) --editable '.[builtin,server,dev]'
	@touch $@
