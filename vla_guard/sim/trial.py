"""Checks that a simulator starts. The check has its own process, since a broken driver can crash it."""

import json
import subprocess
import sys
from pathlib import Path

from vla_guard.core.errors import SetupError, VlaGuardError
from vla_guard.sim.graphics import INSTALL_COMMAND, check_libraries
from vla_guard.sim.interface import SensorRequest
from vla_guard.sim.opening import open_simulator
from vla_guard.sim.suites import DEMO, find_suite

# The very first import of robosuite compiles its controllers.
TIMEOUT_SECONDS = 180
REFUSED = 2
# A worker imports from its parent's path, and so must the trial.
_PROGRAM = f"""
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from {__name__} import main
main(*json.loads(sys.argv[2]))
"""


def try_simulator(suite: str = DEMO, assets: Path | None = None, gpu: int | None = None) -> str:
    """Reset the suite's first scene and render it. The arguments are those of `open_simulator`.

    Returns:
        The name of OpenGL's renderer.

    Raises:
        SetupError: That did not work.
    """
    check_libraries()
    arguments = [suite, assets and str(assets), gpu]
    command = [sys.executable, "-c", _PROGRAM, json.dumps(sys.path), json.dumps(arguments)]
    try:
        trial = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise SetupError(f"The simulator hung for {TIMEOUT_SECONDS} s. Check nvidia-smi.") from error
    if trial.returncode == 0:
        return _last_line(trial.stdout)
    if trial.returncode == REFUSED:
        raise SetupError(_last_line(trial.stdout))
    cause = _last_line(trial.stderr) if trial.returncode > 0 else f"killed by signal {-trial.returncode}"
    raise SetupError(
        f'The simulator did not start ({cause}). Run `pip install ".[sim]"` for its packages, or for OpenGL: '
        f"{INSTALL_COMMAND}"
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _render_first_scene(suite: str, assets: str | None, gpu: int | None) -> str:
    simulator = open_simulator(suite, SensorRequest(image=True), Path(assets) if assets else None, gpu)
    simulator.reset(find_suite(suite).scenes([0], [0])[0])
    from OpenGL import GL

    renderer = GL.glGetString(GL.GL_RENDERER).decode()
    simulator.close()
    return renderer


def main(suite: str, assets: str | None, gpu: int | None) -> None:
    """The trial's own process. Its last line is the renderer's name, or a refusal."""
    try:
        print(_render_first_scene(suite, assets, gpu))
    except VlaGuardError as refusal:
        print(refusal)
        sys.exit(REFUSED)
