#!/bin/bash
# Installs the last commit as a stranger would, and runs the example and the command from another folder.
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
