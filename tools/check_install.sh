#!/bin/bash
# Installs each argument, a wheel or a URL, as a stranger would, and uses it from another folder.
set -euo pipefail

examples=$(realpath "$(dirname "$0")/../examples")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for package in "$@"; do
  [[ $package == *://* ]] || package=$(realpath "$package")
  (
    cd "$(mktemp -d -p "$scratch")"
    cp -r "$examples/." .
    python3 -m venv env
    echo "Installing $package; from source that takes a few minutes"
    env/bin/pip install --quiet "$package" huggingface_hub tokenizers scikit-learn tqdm
    env/bin/python pipeline.py
    env/bin/python semantic_search.py --folder "$examples/../docs" "How do I batch messages?"
    echo "to be or not to be" | env/bin/headrace run files/lengths.json
    root=$(env/bin/python -c 'import headrace.dataflow; print(headrace.__path__[0])')
    if [[ $package == *.whl ]] && ldd "$root/lib/libheadrace.so" | grep -E 'hwy|flatbuffers|libzip|libcsv|libspng|libjpeg' | grep -v "$PWD"; then
      echo "The wheel does not carry these libraries" >&2
      exit 1
    fi
    cmake -S cpp -B cpp/build -G Ninja -DCMAKE_PREFIX_PATH="$root" >/dev/null
    cmake --build cpp/build --target pipeline
    cpp/build/pipeline
    g++ -std=c++17 graph_engine/data_flow.cc -I"$root/include" -L"$root/lib" -Wl,-rpath,"$root/lib" -lge_runner
    mkdir graph_engine/cache
    cd graph_engine
    ../a.out cache
  )
done
