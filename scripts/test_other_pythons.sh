#!/usr/bin/env bash
# Tests the built wheel on the oldest and the newest Python that users have:
#   - in OpenVLA's own environment, where it must upgrade nothing, with the core and hook tests;
#   - on the newest Python, with no extras, by calibrating a guard.
set -euo pipefail
cd "$(dirname "$0")/.."
uv=$PWD/scripts/uv.sh
oldest=3.10 newest=3.15
# What OpenVLA's pyproject.toml pins, and the numpy that its TensorFlow holds it to.
openvla=(numpy==1.26.4 peft==0.11.1 timm==0.9.10 tokenizers==0.19.1 torch==2.2.0 torchvision==0.17.0 transformers==4.40.1)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for version in $oldest $newest; do
  python=$(scripts/find_python.sh "$version") || { echo "Install Python $version and try again." >&2; exit 1; }
  "$uv" venv --quiet --seed --python "$python" "$work/$version"
done
"$uv" build --quiet --python "$work/$newest" --out-dir "$work"
# The tests run away from the checkout, so that they import the installed package.
cp -r tests scripts configs docs pyproject.toml "$work"
cd "$work"
wheel=$(echo vla_guard-*.whl)

echo "Python $oldest, in OpenVLA's environment"
"$uv" pip install --quiet --python $oldest/bin/python "${openvla[@]}"
packages() { "$uv" pip freeze --quiet --python $oldest/bin/python | sort; }
packages >before
$oldest/bin/python -m pip install --quiet --no-compile "$wheel"
changed=$(packages | comm -23 before -)
if [ -n "$changed" ]; then
  echo "Installing the wheel replaced these packages: $changed" >&2
  exit 1
fi
"$uv" pip install --quiet --python $oldest/bin/python --constraints before hypothesis pytest pytest-timeout pytest-xdist
$oldest/bin/python -m pytest --quiet --numprocesses "${TEST_PROCESSES:-2}" tests/core tests/model/test_{calls,golden,hook,wrap}.py

echo "Python $newest, with no extras"
"$uv" pip install --quiet --python $newest/bin/python "$wheel"
$newest/bin/vla-guard calibrate tests/released/episodes.parquet --out guard.yaml
$newest/bin/python -c 'import vla_guard; assert not vla_guard.Guard.load("guard.yaml").verdict.alarm'
