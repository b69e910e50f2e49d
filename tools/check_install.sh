#!/bin/bash
# Installs the last commit as a stranger would, and runs two examples and the command from another folder.
set -euo pipefail

checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv env
echo "Building from git+file://$checkout, which takes a few minutes"
env/bin/pip install "git+file://$checkout"
cp "$checkout/examples/pipeline.py" .
env/bin/python pipeline.py
env/bin/headrace --version
root=$(env/bin/python -c 'import headrace.dataflow; print(headrace.__path__[0])')
cp -r "$checkout/examples/graph_engine/." .
g++ -std=c++17 data_flow.cc -I"$root/include" -L"$root/lib" -Wl,-rpath,"$root/lib" -lge_runner
mkdir cache
./a.out cache
