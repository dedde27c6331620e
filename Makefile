PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-extended test-slow test-node test-azure lint bench

demo: .venv/installed-for-demo
	$(BIN)/python -m kbackup demo

# Most tests wait for controllers, so there are more workers than a small machine has cores.
# They start many processes, each of which would compile the source under PYTHONDONTWRITEBYTECODE.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q kbackup plugins
	$(BIN)/python -m pytest -n 3 --dist loadfile -m 'not slow and not extended'

# Apart from `make test`, to keep that short: faults, installs and the docs' examples. It needs promtool.
test-extended: $(INSTALLED)
	PATH="$$PWD/$(BIN):$$PATH" $(BIN)/python -m pytest -n 3 --dist loadfile -m 'extended and not slow'

# Apart from `make test`, because it needs QEMU. Each worker has a guest, which keeps one core busy.
test-node: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist loadfile -m 'not slow' tests/node

# What does not fit into CI's time. Run it before a release.
test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -n 3 --dist loadfile -m slow
	$(BIN)/python -m pytest -m slow tests/node

# Apart from `make test`, because it needs Node.js and a large download.
test-azure: $(INSTALLED)
	npm install --silent --no-audit --no-fund --prefix .venv/azurite azurite@3.35.0
	AZURITE=.venv/azurite/node_modules/.bin/azurite-blob $(BIN)/python -m pytest tests/azure/check_azurite.py

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks --chart docs/performance.svg $(SCENARIOS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/installed-for-demo: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[sandbox]'
	touch $@
