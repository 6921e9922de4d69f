# Each target makes the environment that it needs. ARGS goes to the program that it runs:
#   make test ARGS="tests/stores --stores=redis"
PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quick test test-mongodb test-libraries lint docs demo chaos bench

quick: .venv/.dev
	$(BIN)/python -m pytest -n 2 --quick $(ARGS)

# Many tests spend their time waiting for other processes, so four run at once even on two cores.
test: .venv/.dev
	$(BIN)/python -m pytest -n 4 $(ARGS)

test-mongodb: .venv/.dev
	$(BIN)/python -m pytest --no-skips --stores=mongodb $(ARGS)

test-libraries: .venv/.libraries
	$(BIN)/python -m pytest --no-skips tests/libraries $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.import_cycles

docs: .venv/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

demo: .venv/.base
	$(BIN)/python examples/demo/run.py $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg .venv-bench/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/.base: setup.cfg | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: setup.cfg | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.base

.venv/.libraries: setup.cfg | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[libraries]'
	@touch $@ .venv/.dev .venv/.base

.venv-bench/.peers: setup.cfg benchmarks/requirements.txt | .venv-bench/pyvenv.cfg
	$(@D)/bin/python -m pip install --quiet --editable '.[postgresql,mysql]' -r benchmarks/requirements.txt
	@touch $@
