#!/usr/bin/env bash
# Pins the latest release of every library that pyproject.toml allows, in requirements.lock.
set -euo pipefail
cd "$(dirname "$0")/.."
pins=$(scripts/uv.sh pip compile --quiet --no-annotate --no-header --refresh \
  --python-version "$(cat .python-version)" --python-platform linux --extra test --group libero pyproject.toml)
cat >requirements.lock <<END
# The versions that scripts/setup.sh installs on Python 3.14 and later. scripts/lock.sh renews them.
# Each is the latest release, unless pyproject.toml says why not, or another library holds it back:
# numba holds numpy, sympy holds mpmath, transformers holds tokenizers, and torch holds NVIDIA's libraries.
$pins
END
