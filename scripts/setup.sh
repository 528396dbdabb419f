#!/usr/bin/env bash
# Makes .venv in the checkout with the pinned versions, and installs the system's GL libraries.
# The argument is the extra to install: sim (the default) or test.
set -euo pipefail
cd "$(dirname "$0")/.."
extra=${1:-sim}

python3 -c 'import sys; sys.exit(sys.version_info < (3, 10) and "vla-guard needs Python 3.10 or later.")'

packages=()
missing=$(python3 -B -c 'from ctypes.util import find_library as find; print(not all(map(find, ["EGL", "GL", "glib-2.0"])))')
if [ "$missing" = True ]; then packages+=(libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0); fi
if ! python3 -c 'import ensurepip' 2>/dev/null; then packages+=(python3-venv); fi
if [ ${#packages[@]} -gt 0 ]; then
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then as_root=(sudo -n "${as_root[@]}"); fi
  if ! { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -y -qq "${packages[@]}"; } >/dev/null; then
    echo "Some system packages are missing. On Debian or Ubuntu, run this, then try again:" >&2
    echo "    sudo apt-get install -y ${packages[*]}" >&2
    exit 1
  fi
fi

stamp=.venv/installed-$extra-$(cat pyproject.toml requirements.lock | cksum | cut -d' ' -f1)
if [ ! -e "$stamp" ]; then
  echo "Installing into $PWD/.venv. With PyTorch that is about 7 GB, and takes a few minutes." >&2
  python3 -m venv .venv
  # The pins were resolved for Python 3.11, and some have no release for other versions.
  pins=()
  if .venv/bin/python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))'; then pins=(-c requirements.lock); fi
  .venv/bin/pip install --quiet "${pins[@]}" --editable ".[$extra]"
  touch "$stamp"
fi
