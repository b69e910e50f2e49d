#!/bin/bash
# damage.sh BUILD SEEDS CORPUS RUNS [TARGET...]: replays the seeds, any corpus that fuzzing has left, and RUNS
# damaged copies of them for each target.
set -euo pipefail
export build=$1 seeds=$2 corpus=$3 runs=$4
shift 4
(($# > 0)) || set -- onnx tensorflow tflite circle nnpackage cache npy safetensors csv image pipeline gguf language http http2 request grpc pbtxt
export ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1
# Most of these parsers read a file, so /dev/shm makes them several times as fast.
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

damage() {
  local current=$TMPDIR/$1.input
  "$build/tests/headrace_fuzz" --target="$1" --parts="$seeds/parts" --runs="$runs" --current="$current" \
    "$seeds/$1" "$corpus/$1" && return
  mkdir -p "$corpus"
  cp "$current" "$corpus/$1-damaged"
  echo "$1 failed on $corpus/$1-damaged" >&2
  return 1
}
export -f damage
printf '%s\n' "$@" | xargs -P "$(nproc)" -I {} bash -c 'damage {}'
