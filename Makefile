# The system's Python, as job owners in the lab cannot reach one under root's home.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
BIN = $(VENV)/bin
# A file's tests share a lab, so they stay on one worker. tests/conftest.py orders the files.
PYTEST = $(BIN)/pytest --dist loadfile --no-loadscope-reorder --max-worker-restart 0
WORKERS ?= auto
BENCH ?= table array torque fanout collect gateways witness archive
PACKAGES ?= wheel deb rpm
RPM_PYTHON ?= 3.9

.PHONY: demo test test-fast test-guest lint bench soak packages clean

demo: $(VENV)/run.stamp
	@$(BIN)/jobreaper demo

test: $(VENV)/dev.stamp
	$(PYTEST) -n $(WORKERS) $(TESTS)

# With no bytecode, each command that a test runs would compile the library again.
test-fast: $(VENV)/dev.stamp
	PYTHONDONTWRITEBYTECODE= $(PYTEST) -n 2 -m 'not slow' --cov $(TESTS)

test-guest: $(VENV)/dev.stamp
	$(BIN)/pytest $(or $(TESTS),tests/guest)

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/dev.stamp
	@missed=; for part in $(BENCH); do $(BIN)/python -m bench.$$part || missed=1; done; [ -z "$$missed" ]

soak: $(VENV)/dev.stamp
	$(BIN)/python -m soak $(SOAK)

packages: $(VENV)/run.stamp
	@$(BIN)/python packaging/build.py --rpm-python $(RPM_PYTHON) $(PACKAGES)

clean:
	rm -rf $(VENV) build dist lib/*.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/run.stamp: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/dev.stamp: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
