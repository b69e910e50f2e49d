name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install what the CUDA module is built against
        run: |
          python -m pip install --upgrade pip
          python -m pip install --target "$RUNNER_TEMP/cuda" --group cuda-build
      - run: make dist
        env:
          CUDA_PATH: ${{ runner.temp }}/cuda/nvidia
          CMAKE_ARGS: -DHEADRACE_CUDA=ON
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/
      - name: Install the wheel
        run: |
          python -m pip install --no-index --no-deps --only-binary :all: --find-links dist headrace
          python -m pip install headrace safetensors pytest pytest-timeout hypothesis pillow "onnx==1.24.*" "onnxruntime==1.32.*"
      - run: python tests/install/first_steps.py
      - run: python -m pytest -q tests/python/test_{standard,fast_paths,quantised,flow,trainer,data_sources}.py
