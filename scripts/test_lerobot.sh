#!/usr/bin/env bash
# Runs the tests that need real LeRobot, which gets an environment of its own (several GB). Needs uv.
#   scripts/test_lerobot.sh [PYTEST OPTIONS]
# VLA_GUARD_LEROBOT_ENV says where that environment is kept. PYTHON names a Python 3.13, if uv cannot fetch one.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=${VLA_GUARD_LEROBOT_ENV:-$PWD/.cache/lerobot}
# LeRobot 0.7.1 installs on Python 3.14, but its commands cannot parse their options there.
[ -x "$environment/bin/python" ] || uv venv --quiet --python "${PYTHON:-3.13}" "$environment"
uv pip install --quiet --python "$environment/bin/python" --editable . ./lerobot_strategy_vla_guard

export VLA_GUARD_LEROBOT_PYTHON=$environment/bin/python
PATH=$PWD/.venv/bin:$PATH exec python -m pytest tests/lerobot/test_real_lerobot.py "$@"
