PYTHON ?= python3
ARGS ?= -m gptj
WORKERS ?= 2
BIN := .venv/bin
# Into the environment that holds the rule's target.
INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run quick test lint

run: .venv/builtin.installed  ## Set up, then run the suite: make run ARGS="-m bert --gpu=h100"
	$(BIN)/pytest $(ARGS)

quick: .venv-quick/installed  ## Set up without PyTorch, then run the quick tests, in about a minute.
	.venv-quick/bin/pytest tests -m quick -n $(WORKERS) --dist=worksteal

test: .venv/dev.installed  ## Set up, then run all the project's own tests.
	$(BIN)/pytest tests -n $(WORKERS) --dist=loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python .venv-quick/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

.venv-quick/installed: pyproject.toml constraints.txt | .venv-quick/bin/python
	$(INSTALL) --editable '.[server,quick]'
	@touch $@

.venv/builtin.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. PyTorch is several GB, so the first time takes a few minutes."
	$(INSTALL) --editable '.[builtin,server]'
	@touch $@

.venv/dev.installed: .venv/builtin.installed
	$(INSTALL) --editable '.[builtin,server,dev]'
	@touch $@
