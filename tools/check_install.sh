#!/bin/bash
# check_install.sh WORK SOURCES DIST: installs Headrace as a stranger would, in bare Debian roots, and uses it there.
# Debian 12 gets the wheel for Python 3.11. Debian 13 gets the other, and then a compiler and the last commit's git URL.
set -euo pipefail
work=$(realpath "$1")
sources=$(realpath -m "$2")
dist=$(realpath "$3")
checkout=$(realpath "$(dirname "$0")/..")
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
hub_cache=${HF_HOME:-$HOME/.cache/huggingface}
mkdir -p "$hub_cache" "$sources"

make_root() {
  root=$work/$1
  rm -rf --one-file-system "$root"
  mkdir -p "$work/packages"
  echo "Making a bare Debian $1"
  debootstrap --variant=minbase --cache-dir="$work/packages" --include=python3-venv,ca-certificates "$1" "$root" "$mirror" >/dev/null
  # It reaches the network as this machine does.
  cp --parents --dereference /etc/hosts /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt "$root"
  git clone --quiet --no-local "$checkout" "$root/opt/checkout"
  cp -r "$dist" "$root/opt/dist"
  mkdir "$root/opt/hub" "$root/opt/sources"
}

# Runs the script on standard input. The mounts end with it.
inside() {
  # shellcheck disable=SC2016
  unshare --mount bash -ec '
    mount --rbind /proc "$0/proc" && mount --rbind /sys "$0/sys" && mount --rbind /dev "$0/dev"
    mount --bind "$1" "$0/opt/hub" && mount --bind -o ro "$2" "$0/opt/sources"
    exec chroot "$0" env PATH=/usr/sbin:/usr/bin HF_HOME=/opt/hub HEADRACE_SOURCES=/opt/sources bash -euc "cd; $3"
  ' "$root" "$hub_cache" "$sources" "$(cat)"
}

# first_steps ENVIRONMENT PACKAGE
first_steps() {
  inside <<EOF
python3 -m venv $1
$1/bin/pip install --quiet $2 safetensors
$1/bin/python /opt/checkout/tests/install/first_steps.py
EOF
}

refuse_dev_packages() {
  inside <<<"if dpkg-query -W -f='\${Package}\n' | grep -e '-dev\$'; then exit 1; fi"
}

make_root bookworm
refuse_dev_packages
first_steps wheel '/opt/dist/*-cp311-*.whl'

make_root trixie
refuse_dev_packages
first_steps wheel '/opt/dist/*-abi3-*.whl'

inside <<'EOF'
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends g++ git python3-dev >/dev/null
EOF
echo "Building from the git URL, which takes about seven minutes on two cores"
first_steps source git+file:///opt/checkout

# C++ programs, against the wheel's libraries.
inside <<'EOF'
apt-get install -qq make >/dev/null
wheel/bin/pip install --quiet cmake ninja
PATH=$PWD/wheel/bin:$PATH
package=$(python -c 'import headrace; print(headrace.__path__[0])')
cmake -S /opt/checkout/examples/cpp -B cpp -G Ninja -DCMAKE_PREFIX_PATH="$package" >/dev/null
cmake --build cpp --target pipeline
cpp/pipeline
g++ -std=c++17 /opt/checkout/examples/graph_engine/data_flow.cc -I"$package/include" -L"$package/lib" -Wl,-rpath,"$package/lib" -lge_runner
cd /opt/checkout/examples/graph_engine
mkdir cache
~/a.out cache
EOF
echo "Every way of installing works"
