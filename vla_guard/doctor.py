"""What is installed, what is wrong, and the command that mends it."""

import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from vla_guard.core.errors import SetupError
from vla_guard.core.versions import GOOD_MUJOCO, installed, mujoco_problem, transformers_problem
from vla_guard.sim.graphics import INSTALL_COMMAND, check_libraries
from vla_guard.sim.libero_package import ASSETS_VARIABLE, local_assets

OK, NOTE, PROBLEM = "ok", "note", "problem"
MODEL_GB = 16
_GL_PROBE = """
import os, sys
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")
import mujoco
from OpenGL import GL
context = mujoco.GLContext(8, 8)
context.make_current()
print(GL.glGetString(GL.GL_RENDERER).decode())
context.free()
"""


class Finding(NamedTuple):
    """A note limits what can be done here. A problem gives a crash or a wrong result."""

    subject: str
    status: str
    detail: str


def examine() -> Iterator[Finding]:
    if not (installed("torch") and (transformers := installed("transformers")) and installed("timm")):
        yield Finding("model", NOTE, 'Not installed. To load OpenVLA, run: pip install ".[model]"')
    else:
        yield _gpu()
        problem = transformers_problem(transformers)
        advice = (
            f": {problem}. vla_guard.openvla.load works; for that class, pip install transformers==4.40.1"
        )
        yield Finding("transformers", NOTE if problem else OK, transformers + (advice if problem else ""))
    if not (installed("robosuite") and (mujoco := installed("mujoco"))):
        yield Finding("simulator", NOTE, 'Not installed. For run, replay and demo, run: pip install ".[sim]"')
        return
    if problem := mujoco_problem(mujoco):
        yield Finding("MuJoCo", PROBLEM, f"{problem}. Run: pip install mujoco=={GOOD_MUJOCO}")
    else:
        yield Finding("MuJoCo", OK, mujoco)
    yield _graphics()
    yield _assets()


def _gpu() -> Finding:
    import torch

    if not torch.cuda.is_available():
        cause = (
            "no driver or device answers (see nvidia-smi)" if torch.version.cuda else "it is a CPU-only build"
        )
        return Finding("GPU", NOTE, f"None for PyTorch {torch.__version__}: {cause}. The demo needs none.")
    free, total = (size / 2**30 for size in torch.cuda.mem_get_info())
    detail = f"{torch.cuda.get_device_name()}, {free:.0f} of {total:.0f} GB free"
    if free < MODEL_GB:
        return Finding(
            "GPU", PROBLEM, f"{detail}. OpenVLA-7B needs {MODEL_GB} GB; nvidia-smi shows what holds it."
        )
    return Finding("GPU", OK, detail)


def _graphics() -> Finding:
    try:
        check_libraries()
    except SetupError as error:
        return Finding("OpenGL", PROBLEM, str(error))
    # In a process of its own, since a broken driver can take the process down.
    probe = subprocess.run([sys.executable, "-c", _GL_PROBE], capture_output=True, text=True)
    if probe.returncode:
        cause = (probe.stderr.strip().splitlines() or ["it crashed"])[-1]
        return Finding("OpenGL", PROBLEM, f"It did not start ({cause}). Try: {INSTALL_COMMAND}")
    return Finding("OpenGL", OK, probe.stdout.strip())


def _assets() -> Finding:
    try:
        folder = local_assets()
    except SetupError as error:
        return Finding("LIBERO", NOTE, str(error))
    if folder:
        return Finding("LIBERO assets", OK, str(folder))
    return Finding(
        "LIBERO assets", NOTE, f"Not here yet. The first run downloads them, or set {ASSETS_VARIABLE}."
    )
