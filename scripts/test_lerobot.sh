#!/usr/bin/env bash
# Runs the tests that need real LeRobot, in an environment of its own: Python 3.12, and several GB.
#   scripts/test_lerobot.sh [PYTEST OPTIONS]
# PYTHON names the Python 3.12 to make it with, and VLA_GUARD_LEROBOT_ENV where it is kept.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=${VLA_GUARD_LEROBOT_ENV:-$PWD/.cache/lerobot}
[ -x "$environment/bin/python" ] || "${PYTHON:-python3.12}" -m venv "$environment"
"$environment/bin/python" -m pip install --quiet . ./lerobot_strategy_vla_guard

export VLA_GUARD_LEROBOT_PYTHON=$environment/bin/python
PATH=$PWD/.venv/bin:$PATH exec python -m pytest tests/lerobot/test_real_lerobot.py "$@"
