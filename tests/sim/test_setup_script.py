"""scripts/setup.sh, with uv, apt and each Python replaced by a program that only writes down the call."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """case "$*" in
  *sys.executable*) echo "$0" ;;
  *version_info*) echo {minor} ;;
  *find_library*) echo False ;;
esac"""
# It finds Pythons on the path, and has no network to fetch one with.
UV = """echo "uv $*" >> calls
for last; do :; done
case "$1 $2" in
  "python find") command -v "python$last" ;;
  "python install") exit 1 ;;
  venv*) mkdir -p .venv/bin && ln -sf "$(command -v "$6")" .venv/bin/python ;;
esac"""
CONDA = 'mkdir -p "$5/bin" && ln -s "$PWD/elsewhere/python3.14" "$5/bin/python"'


@pytest.fixture
def set_up(tmp_path):
    """Runs the script on a machine whose python3 is 3.15, and returns the result and the calls made."""
    for name in ("scripts", "bin", "elsewhere"):
        (tmp_path / name).mkdir()
    scripts = ("scripts/setup.sh", "scripts/find_python.sh")
    for name in (*scripts, "pyproject.toml", "requirements.lock", ".python-version"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("bash", "cat", "cksum", "cut", "dirname", "env", "head", "ln", "mkdir", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run(extra="sim", *, gpu=None, others=(14,), compiler=True, conda=False, **variables):
        programs = {"scripts/uv.sh": UV, "bin/apt-get": 'echo "apt-get $*" >> calls', "bin/id": "echo 0"}
        programs |= {"bin/python3": PYTHON.format(minor=15), "elsewhere/python3.14": PYTHON.format(minor=14)}
        programs |= {f"bin/python3.{minor}": PYTHON.format(minor=minor) for minor in others}
        programs |= {"bin/nvidia-smi": f"echo '{gpu}'"} if gpu else {}
        programs |= {"bin/gcc": ""} if compiler else {}
        programs |= {"bin/micromamba": CONDA} if conda else {}
        for name, code in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "calls").write_text("")
        variables = os.environ | {"PATH": str(tmp_path / "bin"), "PYTHON": ""} | variables
        command = [tmp_path / "scripts/setup.sh", extra]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        return result, (tmp_path / "calls").read_text()

    return run


@pytest.mark.parametrize(
    ("gpu", "cuda_12"),
    [(None, False), ("580.65.06, 9.0", False), ("550.54.15, 8.9", True), ("580.65.06, 7.0", True)],
)
def test_an_old_driver_or_card_gets_the_build_for_cuda_12(set_up, gpu, cuda_12):
    result, calls = set_up(gpu=gpu)
    assert result.returncode == 0, result.stderr
    assert ("cu126" in calls, "requirements.lock" in calls) == (cuda_12, not cuda_12)


def test_a_gpu_machine_gets_the_compiler_that_triton_needs(set_up):
    assert " gcc" in set_up(gpu="580.65.06, 9.0", compiler=False)[1]


@pytest.mark.parametrize("machine", [{}, {"others": (), "conda": True}], ids=["found", "fetched"])
def test_the_projects_python_is_used_though_python3_is_newer(set_up, machine):
    result, _ = set_up("test", **machine)
    assert result.returncode == 0 and "with Python 3.14" in result.stderr


def test_with_no_other_python_the_demo_is_installed_on_python3(set_up):
    result, _ = set_up("sim", others=())
    assert result.returncode == 0 and "with Python 3.15" in result.stderr


@pytest.mark.parametrize(("extra", "python"), [("test", ""), ("sim", "python3.9"), ("sim", "absent")])
def test_a_python_that_cannot_work_is_refused_before_any_install(set_up, extra, python):
    result, calls = set_up(extra, others=(9,), PYTHON=python)
    assert result.returncode == 1 and "Install Python 3.14" in result.stderr and "pip install" not in calls


def test_an_install_is_kept_until_another_python_is_named(set_up):
    assert "pip install" in set_up()[1]
    assert set_up()[1] == ""
    calls = set_up(others=(13,), PYTHON="python3.13")[1]
    assert "venv" in calls and "pip install" in calls and "requirements.lock" not in calls
    assert set_up()[1] == ""
