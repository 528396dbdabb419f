#!/usr/bin/env bash
# Installs what the demo needs, then runs it. Arguments go to `vla-guard demo`.
set -euo pipefail
here=$(dirname "$0")
"$here/setup.sh" sim
exec "$here/../.venv/bin/vla-guard" demo "$@"
