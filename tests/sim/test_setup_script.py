"""scripts/setup.sh, with every program that it calls replaced by one that only writes down the call."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def set_up(tmp_path):
    def run(gpu=None, python="3, 11", compiler=True):
        for name in ("scripts", "bin", ".venv/bin"):
            (tmp_path / name).mkdir(parents=True)
        for name in ("scripts/setup.sh", "pyproject.toml", "requirements.lock"):
            shutil.copy(ROOT / name, tmp_path / name)
        for name in ("bash", "cat", "cksum", "cut", "dirname", "env", "head", "touch"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.version_info = ({python}, 0)")
        note = 'echo "${0##*/} $*" >> calls'
        real_python = f'[ "$1" = -m ] || exec {sys.executable} "$@"'
        programs = {"bin/apt-get": note, ".venv/bin/pip": note, "bin/id": "echo 0"}
        programs |= {"bin/python3": real_python, ".venv/bin/python": real_python}
        programs |= {"bin/nvidia-smi": f"echo '{gpu}'"} if gpu else {}
        programs |= {"bin/gcc": ""} if compiler else {}
        for name, code in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "calls").touch()
        variables = os.environ | {"PATH": str(tmp_path / "bin"), "PYTHONPATH": str(tmp_path)}
        result = subprocess.run(
            [tmp_path / "scripts/setup.sh"], env=variables, capture_output=True, text=True
        )
        return result, (tmp_path / "calls").read_text()

    return run


@pytest.mark.parametrize(
    ("gpu", "cuda_12"),
    [(None, False), ("580.65.06, 9.0", False), ("550.54.15, 8.9", True), ("580.65.06, 7.0", True)],
)
def test_an_old_driver_or_card_gets_the_build_for_cuda_12(set_up, gpu, cuda_12):
    result, calls = set_up(gpu)
    assert result.returncode == 0, result.stderr
    assert ("cu126" in calls, "requirements.lock" in calls) == (cuda_12, not cuda_12)


def test_a_gpu_machine_gets_the_compiler_that_triton_needs(set_up):
    assert " gcc" in set_up("580.65.06, 9.0", compiler=False)[1]


def test_a_python_with_no_mujoco_is_refused_before_any_install(set_up):
    result, calls = set_up(python="3, 14")
    assert result.returncode == 1 and "3.10 to 3.13" in result.stderr and not calls
