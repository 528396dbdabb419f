"""What a machine may lack, and what the user is told."""

import subprocess
import sys
import warnings

import pytest

from vla_guard import GuardWarning
from vla_guard.core.versions import transformers_problem

LIBERO = ("run", "--suite", "libero_spatial", "--out", "run")


def refusal(result):
    assert result.status == 2 and len(result.err) < 400 and "Traceback" not in result.err
    return result.err


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ((*LIBERO, "--device", "cuda:99"), "vla-guard doctor"),
        ((*LIBERO, "--device", "cpu"), "pass a folder as --checkpoint"),
        ((*LIBERO, "--guard", "none.yaml"), "vla-guard calibrate"),
        ((*LIBERO, "--on-alarm", "stop"), "needs a --guard"),
        ((*LIBERO, "--tasks", "10"), "from 0 to 9"),
        (("run", "--suite", "libero_90", "--out", "run"), "Name one with --checkpoint"),
        (("run", "--suite", "kitchen", "--out", "run"), "Choose from: libero_spatial"),
        (("calibrate", "nothing", "--out", "guard.yaml"), "vla-guard run"),
    ],
)
def test_a_mistake_gets_a_short_message(cli, arguments, advice):
    assert advice in refusal(cli(*arguments))


def test_a_missing_gl_library_is_named_with_its_command(cli, monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None if name == "EGL" else name)
    assert "needs libEGL. On Debian or Ubuntu, run: sudo apt-get install" in refusal(cli("demo"))
    assert cli("doctor").status == 1


def test_a_missing_extra_is_named_with_its_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "vla_guard.rollout.runs", None)
    assert 'pip install ".[sim]"' in refusal(cli(*LIBERO))


def test_a_missing_libero_is_named_with_its_command(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "libero.libero", raising=False)
    monkeypatch.setattr("vla_guard.sim.libero_package.find_spec", lambda name: None)
    assert "pip install --no-deps hf-libero" in refusal(cli(*LIBERO, "--checkpoint", "demo"))


def test_commands_print_our_warnings_and_no_others(cli, monkeypatch):
    def examine(device, assets):
        for category in (DeprecationWarning, FutureWarning, SyntaxWarning, UserWarning):
            warnings.warn("theirs", category, stacklevel=1)
        warnings.warn("ours", GuardWarning, stacklevel=1)
        return []

    monkeypatch.setattr("vla_guard.doctor.examine", examine)
    monkeypatch.setattr(sys, "warnoptions", [])
    assert cli("doctor").err == "note: ours\n"
    monkeypatch.setattr(sys, "warnoptions", ["default"])
    assert "FutureWarning: theirs" in cli("doctor").err


def test_a_model_can_be_loaded_after_a_simulator():
    program = (
        "from vla_guard.sim import SensorRequest, open_simulator;"
        "simulator = open_simulator('demo', SensorRequest());"
        "import vla_guard.openvla.model; simulator.close()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_known_bad_releases():
    assert transformers_problem("4.40.1") is None
    assert "ignores the image" in transformers_problem("4.57.6")


def test_doctor_finds_this_machine_fit(cli):
    findings = {finding["subject"]: finding["status"] for finding in cli("doctor", "--json").json}
    assert findings["MuJoCo"] == findings["OpenGL"] == "ok"
    assert findings.keys() >= {"GPU", "transformers", "LIBERO assets"}
