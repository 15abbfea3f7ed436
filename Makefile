# The system's Python, as job owners in the lab cannot reach one under root's home.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
BIN = $(VENV)/bin
BENCH ?= table array torque fanout witness
PACKAGES ?= wheel deb rpm
RPM_PYTHON ?= 3.9

.PHONY: demo test lint bench soak packages clean

demo: $(VENV)/run.stamp
	@$(BIN)/jobreaper demo

test: $(VENV)/dev.stamp
	$(BIN)/pytest $(TESTS)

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
