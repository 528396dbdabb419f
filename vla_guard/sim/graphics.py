"""Headless OpenGL: choose it before robosuite is imported, and say what is missing."""

import ctypes.util
import logging
import os
import sys
from contextlib import suppress

from vla_guard.core.errors import SetupError, needs_extra

APT_PACKAGES = "libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0"
INSTALL_COMMAND = f"sudo apt-get install -y {APT_PACKAGES}"


def missing_libraries() -> list[str]:
    if sys.platform != "linux":
        return []
    renderer = "OSMesa" if os.environ.get("MUJOCO_GL") == "osmesa" else "EGL"
    # robosuite imports OpenCV, which links GL and GLib.
    return [name for name in (renderer, "GL", "glib-2.0") if ctypes.util.find_library(name) is None]


def check_libraries() -> None:
    if missing := missing_libraries():
        names = ", ".join(f"lib{name}" for name in missing)
        osmesa = " libosmesa6" if "OSMesa" in missing else ""
        raise SetupError(f"The simulator needs {names}. On Debian or Ubuntu, run: {INSTALL_COMMAND}{osmesa}")


def import_robosuite() -> None:
    """Import robosuite headless and without its start-up warnings."""
    if "robosuite" in sys.modules:
        return
    check_libraries()
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    logging.getLogger("robosuite_logs").setLevel(logging.ERROR)
    # Triton, which loading a model imports, crashes the process if Mesa's LLVM was loaded before its own.
    with suppress(ImportError):
        import triton  # noqa: F401
    with needs_extra("sim"):
        import robosuite  # noqa: F401
