PYTHON ?= python3
# DVC runs whichever `python` is first on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Modules are compiled when they are first imported, which saves compiling the many that never are.
unexport PYTHONDONTWRITEBYTECODE

CHECK_PYTHON = -c 'import sys; sys.exit(sys.version_info < (3, 11) and "qsweep needs Python 3.11 or later. Name one, as in: make PYTHON=python3.11")'
# A .venv is made again if its Python is too old, or is gone.
NEW_VENV := $(shell .venv/bin/python $(CHECK_PYTHON) 2>/dev/null || echo venv)

.PHONY: repro sweep setup test test-all test-slow lint test-browser docs venv

repro: .venv/installed
	.venv/bin/dvc repro

sweep: .venv/installed
	.venv/bin/dvc repro sweeps/dvc.yaml:sweep

setup: .venv/installed-for-tests

# Many tests wait for other processes, so three workers keep two cores busy.
test: lint
	.venv/bin/pytest -q -n 3 --dist worksteal -m "not slow"

test-all: test test-slow

test-slow: setup
	.venv/bin/pytest -q -n 3 --dist worksteal -m slow

test-browser: setup
	QSWEEP_BROWSER_TEST=1 .venv/bin/pytest -q tests/end_to_end/test_browser.py --basetemp .pytest_cache/browser

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv/installed
	.venv/bin/qsweep use general
	.venv/bin/python -m qsweep.pipeline.config.reference docs/params.md

venv:
	@$(PYTHON) $(CHECK_PYTHON)
	$(PYTHON) -m venv $(if $(wildcard .venv/bin),--clear) .venv

.venv/installed: pyproject.toml constraints.txt $(NEW_VENV)
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[onnx]'
	touch $@

.venv/installed-for-tests: pyproject.toml constraints.txt $(NEW_VENV)
	.venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[test]'
	touch $@ .venv/installed
