#!/usr/bin/env bash
# Runs the release of uv that the project is tested with. The first call installs it into .cache.
set -euo pipefail
release=0.14.0
folder=$(cd "$(dirname "$0")/.." && pwd)/.cache/uv-$release

if [ ! -x "$folder/bin/uv" ]; then
  # Inside the checkout, pyenv's python3 follows .python-version, and fails if that version is not installed.
  if ! (cd / && python3 -m venv --clear "$folder" >/dev/null); then
    echo "This needs python3 with its venv module. On Debian or Ubuntu: sudo apt-get install -y python3-venv" >&2
    exit 1
  fi
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "uv==$release" >&2
fi
exec "$folder/bin/uv" "$@"
