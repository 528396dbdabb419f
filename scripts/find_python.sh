#!/usr/bin/env bash
# Prints the path of a Python of the given version, fetching one if the machine has none. Fails silently.
#   scripts/find_python.sh 3.14
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1
uv=$PWD/scripts/uv.sh
from_conda=$PWD/.cache/python-$version

# PYENV_VERSION lets pyenv's shims answer for a version that is installed but not selected.
installed() { PYENV_VERSION=$version "$uv" python find --system --no-project "$version" 2>/dev/null; }

if installed; then exit; fi
if [ ! -x "$from_conda/bin/python" ]; then
  echo "Fetching Python $version." >&2
  conda=$(command -v micromamba || command -v mamba || command -v conda) &&
    "$conda" create --yes --quiet --prefix "$from_conda" --channel conda-forge --override-channels \
      "python=$version" >/dev/null 2>&1 || true
fi
if [ -x "$from_conda/bin/python" ]; then
  echo "$from_conda/bin/python"
else
  "$uv" python install --no-bin "$version" >/dev/null 2>&1 && installed
fi
