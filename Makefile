PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Between them, these use every dependency.
LOWEST_TESTS := tests/interface tests/compatibility tests/cli/test_commands.py tests/cli/test_options.py \
	tests/cluster/test_credentials.py tests/stores/test_conformance.py tests/stores/test_cloud_credentials.py \
	tests/unattended/test_alerts.py tests/unattended/test_cron.py tests/unit/test_modifiers.py \
	tests/unit/test_field_lines.py tests/unit/test_retry.py tests/restore/test_restore_hooks.py

.PHONY: demo test test-extended test-slow test-node test-azure test-lowest test-browser lint bench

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

# Apart from `make test`, because installing takes minutes. Each `>=` in pyproject.toml becomes a pin.
# The lowest pandas was built for numpy 1. The lowest google-auth ignores NO_GCE_CHECK, so the test
# that has no credentials would look for Google's metadata server.
LOWEST := .venv/lowest
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/\[.*\]//; s/>=/==/' >$(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/pins.txt --editable '.[all]' \
		'numpy<2' pytest pytest-timeout hypothesis flask flask-cors 'moto[s3]'
	$(LOWEST)/bin/python -m pytest -m 'not slow and not extended' $(LOWEST_TESTS) \
		--deselect tests/stores/test_cloud_credentials.py::test_google_credentials_that_fail_say_why_at_once

# Apart from `make test`, because it needs Chromium and JupyterLab. Its pictures go to build/screenshots.
test-browser: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt jupyterlab playwright
	$(BIN)/python -m pytest tests/browser/test_jupyterlab.py

.PHONY: docs
docs: .venv/installed-for-docs
	$(BIN)/python -m mkdocs build --strict

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks --chart docs/project/benchmarks.svg $(SCENARIOS)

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

.venv/installed-for-docs: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[docs]'
	touch $@
