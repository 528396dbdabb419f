"""Library releases that are known to give wrong results without an error."""

from importlib import metadata

from packaging.version import Version

from vla_guard.core.errors import SetupError

GOOD_MUJOCO = "3.3.2"


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def mujoco_crashes(version: str) -> bool:
    return Version(version).release >= (3, 10)


def mujoco_problem(version: str) -> str | None:
    if mujoco_crashes(version):
        return f"MuJoCo {version} crashes robosuite 1.4"
    if Version(version).release >= (3, 3, 3):
        return f"MuJoCo {version} renders LIBERO too dark for OpenVLA, which lowers its success rate"
    return None


def check_mujoco(allow_known_problems: bool) -> None:
    """Refuse a MuJoCo that crashes and, unless allowed, one that lowers OpenVLA's success."""
    version = installed("mujoco")
    problem = version and mujoco_problem(version)
    if version and mujoco_crashes(version):
        raise SetupError(f"{problem}. Run: pip install mujoco=={GOOD_MUJOCO}")
    if problem and not allow_known_problems:
        raise SetupError(f"{problem}. Run `pip install mujoco=={GOOD_MUJOCO}`, or go on with --any-mujoco.")


def transformers_problem(version: str) -> str | None:
    """With OpenVLA's official class. `vla_guard.openvla.load` is right on all of these."""
    release = Version(version).release[:2]
    if release == (4, 53):
        return "OpenVLA's official class silently gives wrong logits, unless it is wrapped"
    if (4, 54) <= release < (5, 0):
        return "OpenVLA's official class crashes or, with eager attention, silently ignores the image"
    return "OpenVLA's official class does not load" if release >= (4, 52) else None
