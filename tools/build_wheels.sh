#!/bin/bash
# build_wheels.sh WORK DIST: builds the source package, and from it a wheel for Python 3.11 and one for 3.12 and later.
# They run with glibc 2.28, whatever this machine has. It needs the `dist` group's programs on the path.
set -euo pipefail
work=$(realpath -m "$1")
dist=$(realpath -m "$2")
tools=$(realpath "$(dirname "$0")")
machine=$(uname -m)
platform=linux-${machine/x86_64/64}

compiler=("gcc_impl_$platform=12.4" "gxx_impl_$platform=12.4" "sysroot_$platform=2.28")
# libjpeg-turbo's vector code for x86 is in assembly.
[[ $machine != x86_64 ]] || compiler+=(nasm)
python "$tools/conda_environment.py" "$work/compiler" "${compiler[@]}"
python "$tools/conda_environment.py" "$work/old-runtime" "libstdcxx-ng=7.5"
export CC=$work/compiler/bin/$machine-conda-linux-gnu-gcc
export CXX=$work/compiler/bin/$machine-conda-linux-gnu-g++
export ASM_NASM=$work/compiler/bin/nasm
# Conda's own settings would make each library search this folder at run time.
rm -f "$work"/compiler/lib/gcc/*/*/specs

# Systems of that age have GCC 7's C++ library. What it lacks is linked in from the compiler's, as on Red Hat.
mkdir -p "$work/runtime"
echo "INPUT($work/old-runtime/lib/libstdc++.so.6 $("$CXX" -print-file-name=libstdc++.a))" >"$work/runtime/libstdc++.so"
export LDFLAGS="-L$work/runtime -Wl,--exclude-libs,libstdc++.a"

rm -rf "$dist" "$work/source" "$work/wheels"
python -m build --sdist --outdir "$dist" "$tools/.."
mkdir "$work/source"
tar --extract --touch --file "$dist"/*.tar.gz --directory "$work/source" --strip-components 1
for version in 3.11 3.12; do
  python "$tools/conda_environment.py" "$work/python$version" "python=$version" pip
  # The two share the build folder, so the second compiles only the bindings.
  "$work/python$version/bin/python" -m pip wheel --no-deps --verbose --wheel-dir "$work/wheels" "$work/source" \
    -Cbuild-dir="$work/build" -Ccmake.define.HEADRACE_SYSTEM_LIBRARIES=OFF 2>&1 | python "$tools/build_progress.py"
done
# CUDA's libraries come from the extra "cuda".
auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir "$dist" \
  --exclude 'libcu*' --exclude 'libnvrtc*' "$work"/wheels/*.whl
abi3audit --strict --assume-minimum-abi3 3.12 "$work"/build/python/*.abi3.so
