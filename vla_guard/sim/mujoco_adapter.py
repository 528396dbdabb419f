"""Runs robosuite 1.4 on later MuJoCo releases, and brings them close to 3.3.2.

OpenVLA's LIBERO checkpoints know the simulator as MuJoCo 3.3.2 and earlier releases show it. Each of the
adapter's settings undoes one later change to MuJoCo, and `scripts/mujoco_study.py` measures what it gains.
MuJoCo is imported late, because the import fixes which OpenGL library it uses.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from packaging.version import Version

from vla_guard.core.errors import InputError
from vla_guard.core.versions import installed

BASELINE = "3.3.2"


def _linear_textures(model: Any) -> None:
    """Later releases decode sRGB textures to linear light, which darkens libero_object by a quarter."""
    import mujoco

    model.tex_colorspace[:] = mujoco.mjtColorSpace.mjCOLORSPACE_LINEAR


def _softer_boxes(model: Any) -> None:
    """Box contacts used to report half their overlap. Half the stiffness gives about the same force."""
    import mujoco

    boxes = model.geom_type == int(mujoco.mjtGeom.mjGEOM_BOX)
    # Stiffness goes as 1 / damping ratio squared, and solimp's width is a depth of overlap.
    model.geom_solref[boxes, 1] *= 2**0.5
    model.geom_solimp[boxes, 2] *= 2


def _single_contacts(model: Any) -> None:
    """Two convex shapes used to touch at one point, where later releases find several."""
    import mujoco

    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MULTICCD)


class Setting(NamedTuple):
    """`apply` edits an `MjModel` to undo a change that MuJoCo made in the release `since`."""

    since: Version
    apply: Callable[[Any], None]


SETTINGS = {
    "linear_textures": Setting(Version("3.3.3"), _linear_textures),
    "softer_boxes": Setting(Version("3.4"), _softer_boxes),
    "single_contacts": Setting(Version("3.8"), _single_contacts),
}


def default_settings() -> tuple[str, ...]:
    """The settings that bring the installed MuJoCo closest to 3.3.2. That release itself needs none."""
    return settings_to_match(BASELINE, ())


def settings_to_match(mujoco: str, adapter: Sequence[str]) -> tuple[str, ...]:
    """The settings that bring the installed MuJoCo closest to the one that made a recording.

    Args:
        mujoco: The recording's MuJoCo release.
        adapter: The recording's settings. On the same release, they are what is returned.
    """
    for name in adapter:
        if name not in SETTINGS:
            raise InputError(f"This version has no MuJoCo setting {name!r}. Upgrade vla-guard.")
    ours, theirs = Version(installed("mujoco") or BASELINE), Version(mujoco)
    return tuple(
        name
        for name, setting in SETTINGS.items()
        if ours >= setting.since and (theirs < setting.since or name in adapter)
    )


def adapt_model(model: Any, settings: Sequence[str] | None) -> None:
    """Apply `settings`, or else the default ones, to a fresh `MjModel` that has no render context yet."""
    for name in default_settings() if settings is None else settings:
        SETTINGS[name].apply(model)


def mend_robosuite() -> None:
    """Keep robosuite 1.4 from crashing on MuJoCo 3.10 and later. MuJoCo's own module is left as it is."""
    import mujoco
    from robosuite.controllers import base_controller
    from robosuite.utils.binding_utils import MjData, MjModel

    if Version(mujoco.__version__) < Version("3.10"):
        return
    # MuJoCo's enums now equal Python's integers, but not numpy's.
    MjModel.jnt_type = property(lambda model: model._model.jnt_type.astype(object))
    # The controller calls mj_fullM(model, out, data.qM), which is now mj_fullM(model, data, out).
    MjData.qM = property(lambda data: data._data)
    base_controller.mujoco = SimpleNamespace(
        mj_fullM=lambda model, out, data: mujoco.mj_fullM(model, data, out)
    )
