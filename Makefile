PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint conformance bench clean

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[video,eval,supervision,ray,dev]'
	$(BIN)/python -m compileall -q darknet_py
	touch $@

demo: $(INSTALLED)
	$(BIN)/darknet-py demo

# Waiting threads of torch would otherwise spin, and starve the other process.
test: $(INSTALLED)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance: $(INSTALLED)
	$(BIN)/python -m pytest -m conformance

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.cpu

clean:
	rm -rf .venv build dist *.egg-info
