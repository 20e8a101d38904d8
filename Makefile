PYTHON ?= python3
FLAGS ?= --model=linear

.PHONY: run test

run: .venv/installed
	.venv/bin/python -m kerasmlp.main $(FLAGS)

test: .venv-test/installed
	.venv-test/bin/python -m pytest

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable .
	touch $@

.venv-test/installed: setup.cfg
	$(PYTHON) -m venv .venv-test
	.venv-test/bin/python -m pip install --editable '.[test]'
	touch $@
