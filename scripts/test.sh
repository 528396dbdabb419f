#!/usr/bin/env bash
# Installs what the tests need, then runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test
# uv installs no bytecode. If Python may not cache it either, every process compiles PyTorch again.
unset PYTHONDONTWRITEBYTECODE
exec .venv/bin/pytest --numprocesses 2 "$@"
