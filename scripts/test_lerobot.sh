#!/usr/bin/env bash
# Runs the tests that need real LeRobot, which gets an environment of its own (several GB). Needs uv.
#   scripts/test_lerobot.sh [PYTEST OPTIONS]
# VLA_GUARD_LEROBOT_ENV says where that environment is kept. PYTHON names a Python 3.13, if none is found.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=${VLA_GUARD_LEROBOT_ENV:-$PWD/.cache/lerobot}
# LeRobot 0.7.1 installs on Python 3.14, but its commands cannot parse their options there.
if [ ! -x "$environment/bin/python" ]; then
  python=${PYTHON:-$(scripts/find_python.sh 3.13)} || { echo "Install Python 3.13 and try again." >&2; exit 1; }
  scripts/uv.sh venv --quiet --python "$python" "$environment"
fi
scripts/uv.sh pip install --quiet --python "$environment/bin/python" --editable . ./lerobot_strategy_vla_guard

export VLA_GUARD_LEROBOT_PYTHON=$environment/bin/python
unset PYTHON
exec scripts/test.sh --numprocesses 0 tests/lerobot/test_real_lerobot.py "$@"
