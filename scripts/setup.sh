#!/usr/bin/env bash
# Makes .venv in the checkout with the pinned versions, and installs the system's GL libraries.
# The argument is the extra to install: sim (the default) or test. PYTHON names another interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
extra=${1:-sim}
project_version=$(cat .python-version)

# Inside the checkout, pyenv's python3 follows .python-version, and fails if that version is not installed.
default_python=$(cd / && python3 -c 'import sys; print(sys.executable)')
minor_version() { "$1" -c 'import sys; print(sys.version_info[1])' 2>/dev/null; }

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then as_root=(sudo -n "${as_root[@]}"); fi
  { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -y -qq "$@"; } >/dev/null
}

packages=()
missing=$("$default_python" -B -c 'from ctypes.util import find_library as find; print(not all(map(find, ["EGL", "GL", "glib-2.0"])))')
if [ "$missing" = True ]; then packages+=(libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0); fi
if ! "$default_python" -c 'import ensurepip' 2>/dev/null; then packages+=(python3-venv); fi
if [ ${#packages[@]} -gt 0 ] && ! apt_install "${packages[@]}"; then
  echo "Some system packages are missing. On Debian or Ubuntu, run this, then try again:" >&2
  echo "    sudo apt-get install -y ${packages[*]}" >&2
  exit 1
fi

# A finished install is kept until what it was made from changes, or PYTHON names another version.
stamp=.venv/installed-$extra-$(cat pyproject.toml requirements.lock .python-version | cksum | cut -d' ' -f1)
present=$(minor_version .venv/bin/python) || present=
if [ -e "$stamp" ] && [ "$present" = "$(minor_version "${PYTHON:-.venv/bin/python}" || echo none)" ]; then exit; fi

if [ -n "${PYTHON:-}" ]; then
  python=$PYTHON
else
  # This installs uv, and says why if it cannot.
  scripts/uv.sh --version >/dev/null
  python=$(scripts/find_python.sh "$project_version") || python=$default_python
fi
minor=$(minor_version "$python") || minor=0
# The demo runs on any Python that the library does. The tests need ray, and the scripts need 3.14's syntax.
if ((minor < 10)) || [[ $extra = test && 3.$minor != "$project_version" ]]; then
  echo "Install Python $project_version and try again, or name it with PYTHON=/path/to/python$project_version." >&2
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

# On a GPU, Triton compiles the model's layers. Without these the model still runs, more slowly.
wanted=()
if [ -n "$gpu" ]; then
  if ! command -v gcc >/dev/null; then wanted+=(gcc); fi
  if [ ! -e "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]; then wanted+=("python3.$minor-dev"); fi
fi
if [ ${#wanted[@]} -gt 0 ] && ! apt_install "${wanted[@]}"; then
  echo "For the fastest decoding, also run: sudo apt-get install -y ${wanted[*]}" >&2
fi

echo "Installing into $PWD/.venv with Python 3.$minor. With PyTorch that is about 7 GB." >&2
if [ "$minor" != "$present" ]; then scripts/uv.sh venv --quiet --clear --seed --python "$python" .venv; fi
# The pins are for CUDA 13, and some have no release for older Pythons.
options=()
if $needs_cuda_12; then
  options=(--torch-backend cu126)
elif ((minor >= 14)); then
  options=(--constraints requirements.lock)
fi
scripts/uv.sh pip install --quiet --python .venv/bin/python "${options[@]}" --group libero --editable ".[$extra]"
touch "$stamp"
