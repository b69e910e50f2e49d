# Each target sets up what it needs: Debian's packages, a virtual environment and the build.
VENV := .venv
PYTHON := $(VENV)/bin/python
MODELS_PYTHON := $(VENV)/models/bin/python
BUILD := build/release
CXX_FILES = $(shell find include src python tests examples bench -name '*.h' -o -name '*.cc' -o -name '*.cuh')

.PHONY: build demo test test-programs test-cpp test-threads test-python test-gpu lint format bench bench-gpu check-models check-install clean
.PRECIOUS: $(VENV)/has-%

build: $(VENV)/has-build
	$(PYTHON) -m pip install --no-build-isolation --no-deps --force-reinstall --verbose . \
		-Cbuild-dir=$(BUILD) -Ccmake.define.HEADRACE_TESTS=ON -Cinstall.strip=false 2>&1 | $(PYTHON) tools/build_progress.py

# make demo QUERY="..." FOLDER=...
demo: build $(VENV)/has-demo
	@rm -rf build/demo-profile
	@$(PYTHON) examples/semantic_search.py --profile build/demo-profile $(if $(FOLDER),--folder "$$FOLDER") $(if $(QUERY),-- "$$QUERY")

test: test-cpp test-threads test-python

test-programs: build
	cmake --build $(BUILD) --target headrace_tests

test-cpp: test-programs
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j 2 --progress

# The tests of the pool, the engine and the flows again, under ThreadSanitizer.
test-threads: $(VENV)/has-build
	cmake -S . -B build/thread -G Ninja -DHEADRACE_TESTS=ON -DHEADRACE_SANITIZER=thread
	cmake --build build/thread --target headrace_thread_tests
	setarch -R build/thread/tests/headrace_thread_tests --gtest_brief=1

test-python: build $(VENV)/has-test $(VENV)/has-demo
	tools/system_packages.sh chromium fonts-dejavu-core openmpi-bin iproute2
	cmake --build $(BUILD) --target headrace_cuda_emulator
	$(PYTHON) -m pytest -q -n 2 --dist loadfile

# On a real GPU: the tests that otherwise use its emulator, and then those of operators, networks and training.
# Once the set-up is done, this and bench-gpu need no network.
GPU_SUITES := cuda cuda_training scheduler standard operators fused_operators fast_paths quantised networks control_flow \
	gradients trainer checkpoints
test-gpu: test-programs $(VENV)/has-test
	HEADRACE_CUDA_MODULE=$(BUILD)/libheadrace_cuda.so $(BUILD)/tests/headrace_tests --gtest_filter='Cuda*' --gtest_brief=1
	$(PYTHON) -m pytest -q --gpu --device cuda $(GPU_SUITES:%=tests/python/test_%.py)

lint: build $(VENV)/has-lint $(VENV)/has-test $(VENV)/has-demo
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(PYTHON) tools/check_layers.py
	$(PYTHON) tools/tidy.py $(BUILD)

format: $(VENV)/has-lint
	@clang-format -i $(CXX_FILES)
	$(VENV)/bin/ruff check --select I --fix --quiet .
	$(VENV)/bin/ruff format .

# make bench ONLY=models (or tflite, training, starts, shapes, profiling, executors, flows, scaling, graph-engine or texts)
bench: build $(VENV)/has-models
	tools/system_packages.sh openmpi-bin iproute2
	cmake --build $(BUILD) --target flow_bench graph_engine_bench
	$(MODELS_PYTHON) bench/exported_models.py build/models
	$(MODELS_PYTHON) bench/keras_models.py build/models
	$(MODELS_PYTHON) bench/trained_models.py build/models
	$(PYTHON) bench/run.py --build $(BUILD) $(ONLY)

bench-gpu: build $(VENV)/has-models
	$(MODELS_PYTHON) bench/gpu.py build/models

# Real models beside ONNX Runtime, and training beside PyTorch. make check-models ONLY=whisper (or training)
check-models: build $(VENV)/has-models
	$(if $(filter-out training,$(ONLY)),,$(MODELS_PYTHON) bench/check_training.py build/models)
	$(if $(filter training,$(ONLY)),,$(MODELS_PYTHON) bench/check_models.py build/models $(ONLY))

# Installs the last commit from its git URL into an empty environment, and uses it from elsewhere.
check-install: $(VENV)/has-build
	tools/check_install.sh

clean:
	rm -rf build $(VENV)

$(VENV)/has-pip: tools/system_packages.sh
	tools/system_packages.sh
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	touch $@

# Transformers needs an older tokenizers than the demo, so it gets an environment on top of the main one.
SITE := -c "import site; print(site.getsitepackages()[0])"
$(VENV)/has-models: $(VENV)/has-bench $(VENV)/has-demo
	python3 -m venv --without-pip $(VENV)/models
	$(PYTHON) $(SITE) > "$$($(MODELS_PYTHON) $(SITE))/main.pth"
	$(MODELS_PYTHON) -m pip install --quiet --group models
	touch $@

$(VENV)/has-%: pyproject.toml $(VENV)/has-pip
	@echo "Installing the Python packages for $*"
	$(PYTHON) -m pip install --quiet --group $*
	touch $@

SHELL := /bin/bash
.SHELLFLAGS := -o pipefail -c
