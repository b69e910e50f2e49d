#!/bin/bash
# Runs a command with no network but loopback, and ends whatever it leaves running. Ray and MPI listen on
# every interface, and Ray looks for the outside world when it starts.
set -euo pipefail
as_root=()
[ "$(id -u)" = 0 ] || as_root=(--map-root-user)
# The shell stays as the first process, which reaps orphans and takes all others with it.
exec unshare "${as_root[@]}" --net --pid --fork --kill-child --mount-proc \
  bash -c 'PATH=$PATH:/sbin:/usr/sbin ip link set lo up && "$@"; exit' loopback_only "$@"
