# Each target sets up what it needs: Debian's packages, a virtual environment and the build.
VENV := .venv
PYTHON := $(VENV)/bin/python
MODELS_PYTHON := $(VENV)/models/bin/python
BUILD := build/release
CLANG := clang++-22
HIGHWAY := $(VENV)/highway
SOURCES := build/sources
# Empty if it could not be fetched.
HIGHWAY_SETTING = HEADRACE_HIGHWAY=$(shell realpath --quiet --canonicalize-existing $(HIGHWAY))
CXX_FILES = $(shell find include src python tests examples bench -name '*.h' -o -name '*.cc' -o -name '*.cuh')

.PHONY: build core docs demo chat test test-programs test-cpp test-threads test-memory test-fuzz test-damaged test-python test-gpu sanitized fuzz
.PHONY: lint format bench bench-engine bench-quantising bench-serving bench-trees bench-packages bench-tensorflow bench-gpu serving-files soak soak-serving dist check-damaged check-graphs check-includes check-models check-install check-workflow check-clang check-arm64 clean
.PRECIOUS: $(VENV)/has-%

INSTALL = $(PYTHON) -m pip install --no-build-isolation --no-deps --force-reinstall --verbose . \
	-Cbuild-dir=$(BUILD) -Ccmake.define.$(HIGHWAY_SETTING) -Cinstall.strip=false

build: $(VENV)/has-build $(VENV)/has-highway $(VENV)/has-libraries
	$(INSTALL) -Ccmake.define.HEADRACE_CORE_ONLY=OFF -Ccmake.define.HEADRACE_TESTS=ON 2>&1 | $(PYTHON) tools/build_progress.py

# Without the server, the Graph Engine API and the CUDA module, which `make build` then adds.
core: $(VENV)/has-build $(VENV)/has-highway
	$(INSTALL) -Ccmake.define.HEADRACE_CORE_ONLY=ON -Ccmake.define.HEADRACE_TESTS=OFF 2>&1 | $(PYTHON) tools/build_progress.py

# A whole build stays whole.
CORE := $(if $(wildcard $(BUILD)/libheadrace_serve.so),build,core)

# make demo QUERY="..." FOLDER=...
demo: $(CORE) $(VENV)/has-demo
	@rm -rf build/demo-profile
	@$(PYTHON) examples/semantic_search.py --profile build/demo-profile $(if $(FOLDER),--folder "$$FOLDER") $(if $(QUERY),-- "$$QUERY")

# make chat MODEL=file.gguf
chat: $(CORE) $(VENV)/has-demo
	@$(VENV)/bin/headrace chat $(if $(MODEL),"$$MODEL",HuggingFaceTB/SmolLM2-360M-Instruct --weights int8)

test: test-cpp test-threads test-memory test-fuzz test-damaged test-python

test-programs: build
	cmake --build $(BUILD) --target headrace_tests

test-cpp: test-programs
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j 2 --progress

# The tests of the pool, the engine and the flows again, under ThreadSanitizer. This build has the system's Highway.
test-threads: $(VENV)/has-build $(VENV)/has-clang
	cmake -S . -B build/thread -G Ninja -DHEADRACE_TESTS=ON -DCMAKE_CXX_COMPILER=$(CLANG) -DHEADRACE_SANITIZER=thread
	cmake --build build/thread --target headrace_thread_tests
	setarch -R build/thread/tests/headrace_thread_tests --gtest_brief=1

SANITIZED = -G Ninja -DHEADRACE_TESTS=ON -DCMAKE_CXX_COMPILER=$(CLANG) -D$(HIGHWAY_SETTING)
sanitized: $(VENV)/has-build $(VENV)/has-clang $(VENV)/has-highway
	cmake -S . -B build/sanitize $(SANITIZED) -DHEADRACE_SANITIZER=address,undefined
	cmake --build build/sanitize --target headrace_tests headrace_fuzz

# All C++ tests again, built by Clang under AddressSanitizer and UBSan.
test-memory: sanitized
	ctest --test-dir build/sanitize --output-on-failure --no-tests=error -j 2 --progress

# Ten minutes for each parser. make fuzz ONLY=onnx FUZZ=-max_total_time=60
FUZZ := -max_total_time=600
fuzz: $(VENV)/has-clang $(VENV)/has-highway build/seeds
	cmake -S . -B build/fuzz $(SANITIZED) -DHEADRACE_SANITIZER=address,undefined,fuzzer-no-link -DHEADRACE_SANITIZER_OPTIMISATION=-O1
	cmake --build build/fuzz --target headrace_fuzz
	tools/fuzz.sh build/fuzz build/seeds build/corpus "$(FUZZ)" $(ONLY)

# The fuzzers' files and seeded damage to them. So short a run would gain nothing from libFuzzer's coverage, which slows all tests.
test-fuzz: sanitized build/seeds
	tools/damage.sh build/sanitize build/seeds build/corpus 500

# The same through the build that users get: g++ has faults that Clang lacks. glibc checks each block that is freed, and spoils it.
test-damaged: DAMAGED := 2000
# make check-damaged ONLY=tflite DAMAGED=100000
check-damaged: DAMAGED := 20000
test-damaged check-damaged: build build/seeds
	cmake --build $(BUILD) --target headrace_fuzz
	LD_PRELOAD=libc_malloc_debug.so.0 GLIBC_TUNABLES=glibc.malloc.check=3:glibc.malloc.perturb=165 \
		tools/damage.sh $(BUILD) build/seeds build/corpus $(DAMAGED) $(ONLY)

build/seeds: $(wildcard tests/fuzz/*.py) $(wildcard tests/python/*.py) $(VENV)/has-test | build
	$(PYTHON) tests/fuzz/seeds.py $@

# In the order of their names: xdist would keep the files with few tests for last, and those are the slow ones.
test-python: build $(VENV)/has-test $(VENV)/has-demo
	tools/system_packages.sh chromium fonts-dejavu-core openmpi-bin iproute2 universal-ctags curl
	cmake --build $(BUILD) --target headrace_cuda_emulator
	$(PYTHON) -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# On a real GPU: the tests that otherwise use its emulator, and then those of operators, networks and training.
# Once the set-up is done, this and bench-gpu need no network.
GPU_SUITES := cuda cuda_training scheduler standard operators fused_operators fast_paths quantised networks control_flow \
	gradients trainer checkpoints
test-gpu: test-programs $(VENV)/has-test
	HEADRACE_CUDA_MODULE=$(BUILD)/libheadrace_cuda.so $(BUILD)/tests/headrace_tests --gtest_filter='Cuda*' --gtest_brief=1
	$(PYTHON) -m pytest -q --gpu --device cuda $(GPU_SUITES:%=tests/python/test_%.py)

lint: build $(VENV)/has-linters $(VENV)/has-test $(VENV)/has-demo
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(PYTHON) tools/check_layers.py
	$(PYTHON) tools/tidy.py $(BUILD)

format: $(VENV)/has-linters
	@clang-format -i $(CXX_FILES)
	$(VENV)/bin/ruff check --select I --fix --quiet .
	$(VENV)/bin/ruff format .

# The manual as a site with search, and the reference from the docstrings and the headers.
docs: $(CORE) $(VENV)/has-docs
	tools/system_packages.sh doxygen
	rm -rf build/site build/site-source
	mkdir -p build/site-source
	cp -r --parents *.md LICENSE docs examples bench/package_tasks.py include/compat/graph/ops.inc build/site-source
	mv build/site-source/docs/site/* build/site-source
	doxygen build/site-source/Doxyfile
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning build/site-source build/site
	@echo "Open build/site/index.html"

BENCHES := engine quantising serving trees packages tensorflow
# make bench ONLY=models (or tflite, attention, blocks, language, training, starts, shapes, growth, tables, profiling, executors, flows, scaling, graph-engine, texts, quantising, serving, trees, packages or tensorflow)
bench: $(if $(ONLY),bench-$(or $(filter $(BENCHES),$(ONLY)),engine),$(BENCHES:%=bench-%)) $(VENV)/has-chart
	$(PYTHON) bench/chart.py build/speed.svg

bench-engine: build $(VENV)/has-models
	tools/system_packages.sh openmpi-bin iproute2
	cmake --build $(BUILD) --target flow_bench graph_engine_bench
	$(MODELS_PYTHON) bench/exported_models.py build/models
	$(MODELS_PYTHON) bench/keras_models.py build/models
	$(MODELS_PYTHON) bench/trained_models.py build/models
	$(if $(filter-out language,$(ONLY)),,$(MODELS_PYTHON) bench/smollm.py build/models)
	$(PYTHON) bench/run.py --build $(BUILD) $(ONLY)

bench-quantising: build $(VENV)/has-models
	tools/system_packages.sh dataset-fashion-mnist wordnet-base
	$(MODELS_PYTHON) bench/quantising.py build/models

bench-trees: build $(VENV)/has-trees
	OPENBLAS_NUM_THREADS=1 $(PYTHON) bench/trees.py

bench-tensorflow: build $(VENV)/has-models
	OPENBLAS_NUM_THREADS=1 $(MODELS_PYTHON) bench/frozen_graphs.py build/models

# RapidOCR, Magika, Silero VAD, fastembed and Piper, unchanged, on ONNX Runtime and on Headrace.
bench-packages: build $(VENV)/has-packages
	tools/system_packages.sh fonts-dejavu-core
	OPENBLAS_NUM_THREADS=1 $(VENV)/packages/bin/python bench/packages.py build/models

# The peers get no network but loopback.
bench-serving: serving-files $(VENV)/has-servers
	OPENBLAS_NUM_THREADS=1 tools/loopback_only.sh $(MODELS_PYTHON) bench/serving.py build/models

serving-files: build $(VENV)/has-models
	tools/system_packages.sh iproute2
	$(MODELS_PYTHON) bench/serving_models.py build/models
	$(MODELS_PYTHON) bench/smollm.py build/models 135M 360M

bench-gpu: build $(VENV)/has-models
	$(MODELS_PYTHON) bench/gpu.py build/models

# Random graphs beside ONNX Runtime. make check-graphs GRAPHS=1000
GRAPHS := 20000
check-graphs: build $(VENV)/has-test $(VENV)/has-demo
	$(PYTHON) tests/python/check_graphs.py $(GRAPHS)

# Each source and header, compiled by itself. make check-includes ONLY="src/ir/op.cc src/ir/op.h"
check-includes: build
	$(PYTHON) tools/compile_alone.py $(BUILD) $(ONLY)

# Real models beside ONNX Runtime, and training beside PyTorch. make check-models ONLY=whisper (or training)
check-models: build $(VENV)/has-models
	$(if $(filter-out training,$(ONLY)),,$(MODELS_PYTHON) bench/check_training.py build/models)
	$(if $(filter training,$(ONLY)),,$(MODELS_PYTHON) bench/check_models.py build/models $(ONLY))

# A pipeline under changing shapes, failures, restarts and profiles, for half an hour. make soak MINUTES=5
soak: build $(VENV)/has-demo
	$(PYTHON) bench/soak.py $(MINUTES)

# The server at twice its capacity, among bad requests, for ten minutes. make soak-serving MINUTES=2
soak-serving: serving-files $(VENV)/has-test
	OPENBLAS_NUM_THREADS=1 $(MODELS_PYTHON) bench/serving_soak.py build/models $(MINUTES)

# The source package and the two wheels. Where Debian's archive is out of reach, the build downloads the sources itself.
dist: $(VENV)/has-dist $(VENV)/has-highway
	-tools/local_sources.sh $(SOURCES) $(HIGHWAY)
	HEADRACE_SOURCES=$(CURDIR)/$(SOURCES) PATH="$(CURDIR)/$(VENV)/bin:$$PATH" tools/build_wheels.sh build/dist dist

# As root. The wheels, and the last commit's git URL, each in a bare Debian that has none of the libraries.
check-install: dist
	tools/system_packages.sh debootstrap
	tools/check_install.sh build/dist $(SOURCES) dist

check-workflow: $(VENV)/has-conda
	$(PYTHON) tools/conda_environment.py $(VENV)/actionlint actionlint shellcheck
	PATH="$(CURDIR)/$(VENV)/actionlint/bin:$$PATH" actionlint
	$(VENV)/actionlint/bin/shellcheck --severity=warning tools/*.sh

# Without Python: Clang's optimised build on the system's Highway, its tests, and a separate project against
# `cmake --install`.
check-clang: $(VENV)/has-build $(VENV)/has-clang
	cmake -S . -B build/clang -G Ninja -DHEADRACE_TESTS=ON -DCMAKE_CXX_COMPILER=$(CLANG)
	cmake --build build/clang --target all headrace_tests
	ctest --test-dir build/clang --output-on-failure --no-tests=error -j 2 --progress
	cmake --install build/clang --prefix build/clang/prefix
	cmake -S examples/cpp -B build/clang/consumer -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/clang/prefix
	cmake --build build/clang/consumer
	build/clang/consumer/pipeline && build/clang/prefix/bin/headrace --version

# Cross-builds for arm64, and runs the tests of the kernels on NEON under QEMU.
check-arm64: $(VENV)/has-build
	tools/system_packages.sh g++-aarch64-linux-gnu qemu-user
	tools/arm64_libraries.sh build/arm64/root
	cmake -S . -B build/arm64 -G Ninja -DHEADRACE_TESTS=ON --toolchain cmake/arm64.cmake
	cmake --build build/arm64 --target all headrace_kernel_tests
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm64/tests/headrace_kernel_tests --gtest_brief=1

clean:
	rm -rf build dist $(VENV)

$(VENV)/has-pip: tools/system_packages.sh
	tools/system_packages.sh --core
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	touch $@

$(VENV)/has-libraries: $(VENV)/has-pip
	tools/system_packages.sh
	tools/system_packages.sh libgtest-dev libgmock-dev libtbb-dev
	touch $@

$(VENV)/has-linters: $(VENV)/has-lint
	tools/system_packages.sh clang-format clang-tidy-22
	touch $@

$(VENV)/has-clang: $(VENV)/has-libraries
	tools/system_packages.sh clang-22 libclang-rt-22-dev llvm-22
	touch $@

$(VENV)/has-highway: tools/fetch_highway.py $(VENV)/has-conda
	rm -rf $(HIGHWAY)
	$(PYTHON) tools/fetch_highway.py $(HIGHWAY) || echo "Highway could not be fetched, so the system's older one is used"
	touch $@

# Transformers and fastembed need an older tokenizers than the tests, so each gets an environment on top of the main one.
SITE := -c "import site; print(site.getsitepackages()[0])"
$(VENV)/has-models $(VENV)/has-packages: $(VENV)/has-%: $(VENV)/has-bench $(VENV)/has-demo
	python3 -m venv --without-pip $(VENV)/$*
	$(PYTHON) $(SITE) > "$$($(VENV)/$*/bin/python $(SITE))/main.pth"
	$(VENV)/$*/bin/python -m pip install --quiet --group $*
	touch $@

# Triton's wheel needs an older NumPy, so the peer servers get an environment of their own.
$(VENV)/has-servers: pyproject.toml $(VENV)/has-pip
	python3 -m venv --without-pip $(VENV)/servers
	$(PYTHON) -m pip --python $(VENV)/servers/bin/python install --quiet --group servers
	touch $@

$(VENV)/has-%: pyproject.toml $(VENV)/has-pip
	@echo "Installing the Python packages for $*"
	$(PYTHON) -m pip install --quiet --group $*
	touch $@

SHELL := /bin/bash
.SHELLFLAGS := -o pipefail -c
