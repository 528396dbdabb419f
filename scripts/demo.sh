#!/usr/bin/env bash
# Installs what the demo needs, then runs it. Arguments go to `vla-guard demo`.
set -euo pipefail
here=$(dirname "$0")
"$here/setup.sh" sim
# uv installs no bytecode. If Python may not cache it either, every run compiles PyTorch again.
unset PYTHONDONTWRITEBYTECODE
exec "$here/../.venv/bin/vla-guard" demo "$@"
