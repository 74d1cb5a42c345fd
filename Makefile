PYTHON ?= python3
# DVC runs whichever `python` is first on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Modules are compiled when they are first imported, which saves compiling the many that never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: repro sweep setup test lint pytest test-browser docs

repro: .venv/installed
	.venv/bin/dvc repro

sweep: .venv/installed
	.venv/bin/dvc repro sweeps/dvc.yaml:sweep

setup: .venv/installed-for-tests

# The linters run while the first tests wait for the kernels to compile.
test: setup
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint pytest

# Many tests wait for other processes, so three workers keep two cores busy.
pytest: setup
	.venv/bin/pytest -q -n 3 --dist worksteal

test-browser: setup
	QSWEEP_BROWSER_TEST=1 .venv/bin/pytest -q tests/pipeline/test_browser.py --basetemp .pytest_cache/browser

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv/installed
	.venv/bin/qsweep use general
	.venv/bin/python -m qsweep.pipeline.config.reference docs/params.md

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[test]'
	touch $@ .venv/installed
