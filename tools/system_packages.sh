#!/bin/bash
# Installs those of Debian's packages that are missing: the ones that are named, or else all that `pip install .` can use.
# --core leaves out those that only the server needs.
set -euo pipefail

core=(
  ca-certificates git g++ make cmake ninja-build ccache python3-dev python3-venv
  libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libprotozero-dev libxxhash-dev libutfcpp-dev libflatbuffers-dev
  libgemmlowp-dev zlib1g-dev libzip-dev libcsv-dev libspng-dev libjpeg-dev libonig-dev libutf8proc-dev libre2-dev
)
case ${1:-} in
  "") packages=("${core[@]}" libboost1.81-dev libnghttp2-dev libsimdjson-dev) ;;
  --core) packages=("${core[@]}") ;;
  *) packages=("$@") ;;
esac

if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  echo "This is not Debian 12. If something is missing, install the equivalent of: ${packages[*]}" >&2
  exit 0
fi
missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -q
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
