"""Headless OpenGL: choose it before robosuite is imported, on the right GPU, and say what is missing."""

import ctypes
import ctypes.util
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from vla_guard.core.errors import SetupError, needs_extra
from vla_guard.core.versions import installed
from vla_guard.sim.mujoco_adapter import mend_robosuite

APT_PACKAGES = "libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0"
INSTALL_COMMAND = f"sudo apt-get install -y {APT_PACKAGES}"
EGL_DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
# From the extension EGL_NV_device_cuda: an EGL device's number as CUDA counts them.
EGL_CUDA_DEVICE_NV = 0x323A


def missing_libraries() -> list[str]:
    if sys.platform != "linux":
        return []
    renderer = "OSMesa" if os.environ.get("MUJOCO_GL") == "osmesa" else "EGL"
    # robosuite imports OpenCV, which links GL and GLib.
    return [name for name in (renderer, "GL", "glib-2.0") if ctypes.util.find_library(name) is None]


def check_libraries() -> None:
    """Raises `SetupError` if a system library is missing, or if LIBERO cannot run on this robosuite."""
    missing = missing_libraries()
    if missing:
        names = ", ".join(f"lib{name}" for name in missing)
        osmesa = " libosmesa6" if "OSMesa" in missing else ""
        raise SetupError(f"The simulator needs {names}. On Debian or Ubuntu, run: {INSTALL_COMMAND}{osmesa}")
    check_robosuite(installed("robosuite"))


def import_robosuite() -> None:
    """Import robosuite headless, without its start-up warnings and without its log file."""
    if "robosuite" not in sys.modules:
        check_libraries()
        if sys.platform == "linux":
            os.environ.setdefault("MUJOCO_GL", "egl")
        logging.getLogger("robosuite_logs").setLevel(logging.ERROR)
        # Triton, which loading a model imports, crashes the process if Mesa's LLVM was loaded before its own.
        with suppress(ImportError):
            import triton  # noqa: F401
    # robosuite takes the variable for a CUDA number at import, and refuses one that is not visible.
    with needs_extra("sim"), _no_shared_log(), _egl_device(None):
        import robosuite
    # A clone on the path may be another release than the installed one.
    check_robosuite(robosuite.__version__)
    mend_robosuite()


def start_display(gpu: int | None) -> None:
    """Open this process's one EGL display, on the CUDA device `gpu` if that can render, else on any.

    Left to itself, robosuite reads CUDA_VISIBLE_DEVICES as a list of EGL's devices. But EGL numbers them in
    another order, and under Slurm or in a container it may list only one.
    """
    if os.environ.get("MUJOCO_GL") != "egl":
        return
    from robosuite.renderers.context import egl_context

    if egl_context.EGL_DISPLAY is not None:
        return
    for index in _candidates(egl_context.EGL, gpu):
        with _egl_device(index):
            if egl_context.create_initialized_egl_device_display() != egl_context.EGL.EGL_NO_DISPLAY:
                # The first context opens the display that all later ones share.
                egl_context.EGLGLContext(1, 1).free()
                return
    raise SetupError(f"OpenGL did not start: no EGL device answers. Try: {INSTALL_COMMAND}")


def cuda_number(egl: Any, device: Any) -> int | None:
    """The CUDA device that an EGL device is, or None if it is none that this process can see."""
    address = egl.eglGetProcAddress("eglQueryDeviceAttribEXT")
    if not address:
        return None
    signature = ctypes.CFUNCTYPE(
        egl.EGLBoolean, egl.EGLDeviceEXT, egl.EGLint, ctypes.POINTER(ctypes.c_ssize_t)
    )
    number = ctypes.c_ssize_t()
    found = signature(address)(device, EGL_CUDA_DEVICE_NV, ctypes.byref(number))
    # A device with no such attribute leaves an error behind, which PyOpenGL would blame on the next call.
    egl.eglGetError()
    return number.value if found else None


def _candidates(egl: Any, gpu: int | None) -> list[int]:
    """EGL's devices to try, the best first."""
    devices = egl.eglQueryDevicesEXT()
    chosen = os.environ.get(EGL_DEVICE_VARIABLE)
    if chosen:
        if not chosen.isdecimal() or int(chosen) >= len(devices):
            raise SetupError(
                f"{EGL_DEVICE_VARIABLE} is {chosen!r}, but EGL has {len(devices)} devices, from 0. "
                f"Run: unset {EGL_DEVICE_VARIABLE}"
            )
        return [int(chosen)]
    # With no GPU asked for, the first that CUDA shows is still this user's own on a shared machine.
    wanted = gpu or 0
    return sorted(range(len(devices)), key=lambda index: cuda_number(egl, devices[index]) != wanted)


def check_robosuite(version: str | None) -> None:
    """robosuite 1.5 rewrote the robots and controllers that LIBERO builds on."""
    if version and not version.startswith("1.4."):
        raise SetupError(
            f"LIBERO needs robosuite 1.4, and this is {version}. Run: pip install robosuite==1.4.0"
        )


@contextmanager
def _egl_device(index: int | None) -> Iterator[None]:
    """Set or hide robosuite's variable for a moment, so that no child process inherits our choice."""
    users_value = os.environ.pop(EGL_DEVICE_VARIABLE, None)
    if index is not None:
        os.environ[EGL_DEVICE_VARIABLE] = str(index)
    try:
        yield
    finally:
        os.environ.pop(EGL_DEVICE_VARIABLE, None)
        if users_value is not None:
            os.environ[EGL_DEVICE_VARIABLE] = users_value


@contextmanager
def _no_shared_log() -> Iterator[None]:
    """robosuite opens one log file for all users at import, which only the first of them may write to."""
    start_handler = logging.FileHandler.__init__

    def start_elsewhere(handler: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        start_handler(
            handler, os.devnull if Path(filename).name == "robosuite.log" else filename, *args, **kwargs
        )

    with patch.object(logging.FileHandler, "__init__", start_elsewhere):
        yield
