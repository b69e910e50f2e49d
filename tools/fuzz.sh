#!/bin/bash
# fuzz.sh BUILD SEEDS CORPUS "libFuzzer's options" [TARGET...]: fuzzes as many at once as there are cores.
set -euo pipefail
export build=$1 seeds=$2 corpus=$3 options=$4
shift 4
(($# > 0)) || set -- onnx tensorflow tflite circle nnpackage cache npy safetensors csv image pipeline gguf language http http2 request grpc pbtxt
export ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1
# Most of these parsers read a file, so /dev/shm makes them several times as fast.
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

fuzz() {
  local log=$corpus/$1.log
  mkdir -p "$corpus/$1"
  echo "Fuzzing $1, with its progress in $log"
  "$build/tests/headrace_fuzz" --target="$1" --parts="$seeds/parts" -print_funcs=0 -timeout=20 -malloc_limit_mb=1024 \
    -max_len=16384 -artifact_prefix="$corpus/$1-" $options "$corpus/$1" "$seeds/$1" >"$log" 2>&1 ||
    { tail -n 80 "$log" && return 1; }
  echo "$1: $(tail -n 1 "$log")"
}
export -f fuzz
printf '%s\n' "$@" | xargs -P "$(nproc)" -I {} bash -c 'fuzz {}'
