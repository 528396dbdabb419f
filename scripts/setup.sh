#!/usr/bin/env bash
# Makes .venv in the checkout with the pinned versions, and installs the system's GL libraries.
# The argument is the extra to install: sim (the default) or test. PYTHON names another interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
extra=${1:-sim}
python=${PYTHON:-python3}

# MuJoCo 3.3.2 has no wheel for later versions.
if ! "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))'; then
  echo "The simulator needs Python 3.10 to 3.13. Name one, as in: PYTHON=python3.12 $0" >&2
  exit 1
fi

# For example "550.54.15, 8.9": the driver's version and the first card's compute capability.
gpu=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | head -n 1) || gpu=
needs_cuda_12=false
if [[ $gpu =~ ^([0-9]+)[0-9.]*,\ ([0-9]+)\.([0-9])$ ]]; then
  driver=${BASH_REMATCH[1]} capability=${BASH_REMATCH[2]}${BASH_REMATCH[3]}
  # PyPI's PyTorch is built for CUDA 13, which needs driver 580 and a card from Turing on.
  # Blackwell cards have no CUDA 12.6 build, so for them only a newer driver helps.
  if (((driver < 580 || capability < 75) && capability < 100)); then needs_cuda_12=true; fi
fi

packages=()
missing=$("$python" -B -c 'from ctypes.util import find_library as find; print(not all(map(find, ["EGL", "GL", "glib-2.0"])))')
if [ "$missing" = True ]; then packages+=(libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0); fi
if ! "$python" -c 'import ensurepip' 2>/dev/null; then packages+=(python3-venv); fi
# On a GPU, Triton compiles the model's layers. Without these the model still runs, more slowly.
wanted=()
if [ -n "$gpu" ]; then
  if ! command -v gcc >/dev/null; then wanted+=(gcc); fi
  if [ ! -e "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]; then wanted+=(python3-dev); fi
fi

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then as_root=(sudo -n "${as_root[@]}"); fi
  { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -y -qq "$@"; } >/dev/null
}
if [ ${#packages[@]} -gt 0 ] && ! apt_install "${packages[@]}"; then
  echo "Some system packages are missing. On Debian or Ubuntu, run this, then try again:" >&2
  echo "    sudo apt-get install -y ${packages[*]}" >&2
  exit 1
fi
if [ ${#wanted[@]} -gt 0 ] && ! apt_install "${wanted[@]}"; then
  echo "For the fastest decoding, also run: sudo apt-get install -y ${wanted[*]}" >&2
fi

stamp=.venv/installed-$extra-$(cat pyproject.toml requirements.lock | cksum | cut -d' ' -f1)
if [ ! -e "$stamp" ]; then
  echo "Installing into $PWD/.venv. With PyTorch that is about 7 GB, and takes a few minutes." >&2
  "$python" -m venv .venv
  pins=()
  if $needs_cuda_12; then
    .venv/bin/pip install --quiet torch torchvision --index-url https://download.pytorch.org/whl/cu126
  # The pins were resolved for Python 3.11 and CUDA 13, and some have no release for other versions.
  elif .venv/bin/python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))'; then
    pins=(-c requirements.lock)
  fi
  .venv/bin/pip install --quiet "${pins[@]}" --editable ".[$extra]"
  touch "$stamp"
fi
