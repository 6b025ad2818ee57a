PYTHON ?= python3
BIN := .venv/bin
# The version that the tests pass with. For a build without CUDA, set TORCH_INDEX; see the README.
TORCH := torch==2.13.0
TORCH_INDEX ?=

.PHONY: install demo test test-wheel test-haswell test-arm test-windows lint conformance bench clean

install: .venv/.everything

demo: .venv/.base
	$(BIN)/darknet-py demo

# Waiting threads of torch would otherwise spin, and starve the other process.
test: .venv/.test
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# The wheel, installed for detection alone, and run where it cannot see the checkout.
test-wheel: .venv/.everything
	$(BIN)/python -m tests.wheel

# On other processors and systems, under emulation.
# NumPy's own AVX2 code fails under QEMU 7.2: a plain argsort crashes. Our kernels and ONNX Runtime still use AVX2.
test-haswell: .venv/.test
	NPY_DISABLE_CPU_FEATURES=X86_V3 qemu-x86_64-static -cpu Haswell,check=off \
	  $(BIN)/python -m pytest tests/platforms/installed.py -k 'not wheel'

test-arm: .venv/.base
	bash tests/platforms/arm.sh

test-windows: .venv/.base
	bash tests/platforms/windows.sh

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance: .venv/.test
	$(BIN)/python -m pytest -m conformance

bench: .venv/.test
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.cpu

clean:
	rm -rf .venv build dist *.egg-info

.venv/.torch:
	$(PYTHON) -m venv .venv
	@if [ -z "$(TORCH_INDEX)" ] && [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
	  echo "No NVIDIA card found. To skip the gigabytes of torch's CUDA build, see Installing in the README."; \
	fi
	$(BIN)/python -m pip install --quiet $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)') '$(TORCH)'
	touch $@

.venv/.base: .venv/.torch setup.cfg pyproject.toml
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q darknet_py
	touch $@

.venv/.test: .venv/.base
	$(BIN)/python -m pip install --quiet --editable '.[video,eval,tflite,ncnn,supervision,test]'
	@# The tracker asks for opencv-python, which would overwrite the OpenCV 4 that the tests compare with.
	$(BIN)/python -m pip install --quiet --no-deps 'trackers>=2.6,<3' pydeprecate rich markdown-it-py mdurl
	touch $@

.venv/.everything: .venv/.test
	$(BIN)/python -m pip install --quiet --editable '.[ray,dev]'
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/opencv5 'opencv-python-headless>=5,<6'
	touch $@
