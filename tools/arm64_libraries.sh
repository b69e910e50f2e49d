#!/bin/bash
# Unpacks Debian's arm64 builds of the C++ libraries into a folder, and leaves the system's packages alone.
set -euo pipefail
root=$(realpath -m "$1")
[[ ! -d $root/usr ]] || exit 0
mkdir -p "$root/apt/lists/partial"
cd "$root/apt"
apt=(apt-get -q -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$PWD/lists"
  -o "Dir::Cache=$PWD" -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)")
# Another source on this machine may lack arm64. If Debian's does, the download says so.
"${apt[@]}" update || true
"${apt[@]}" download libhwy-dev libhwy1 libfmt-dev libfmt9 nlohmann-json3-dev libcli11-dev libprotozero-dev libxxhash-dev \
  libutfcpp-dev libflatbuffers-dev libflatbuffers2 libgemmlowp-dev libgtest-dev libgmock-dev \
  libzip-dev libzip4 libbz2-1.0 libssl3 zlib1g libcsv-dev libcsv3 libspng-dev libspng0 libjpeg62-turbo-dev libjpeg62-turbo \
  libonig-dev libonig5 libutf8proc-dev libutf8proc2 libre2-dev libre2-9 \
  libboost1.81-dev libnghttp2-dev libnghttp2-14 libsimdjson-dev libsimdjson14 zlib1g-dev
for package in *.deb; do dpkg-deb --extract "$package" "$root"; done
cp -a "$root"/lib/aarch64-linux-gnu/. "$root/usr/lib/aarch64-linux-gnu"
