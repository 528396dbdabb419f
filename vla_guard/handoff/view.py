"""A robot as the operator's page shows it, in plain data."""

import base64
from typing import Any

import numpy as np

from vla_guard.core.space import ActionSpace
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.handoff.speeds import is_pose
from vla_guard.handoff.switchboard import Picture, Switchboard
from vla_guard.supervisor.control import NOBODY_ANSWERED
from vla_guard.supervisor.operator import Control

# The keyboard and a gamepad each drive this many axes at a time.
AXES_AT_ONCE = 6
# A larger picture is thinned out, since the page shows no more and the link would lag.
LARGEST_SIDE = 800
# An episode that runs, or that ended with no person having seen to it.
_UNATTENDED = (None, NOBODY_ANSWERED)


def summary(board: Switchboard, page: object) -> dict[str, Any]:
    """What the list of robots shows to `page`."""
    situation = board.situation
    assert situation is not None
    owner = None
    if board.owner is not None:
        owner = "you" if board.owner == page else "other"
    stopped = situation.control in (Control.PAUSED, Control.ABORTED)
    return {
        "name": board.name,
        "task": situation.task,
        "control": situation.control.value,
        "owner": owner,
        "alarm": situation.verdict.alarm,
        "needs_help": stopped and not board.attended and board.ending in _UNATTENDED,
        "attended": board.attended,
        "ending": board.ending,
        "episode": board.number,
    }


def details(board: Switchboard) -> dict[str, Any]:
    """What the page shows of the one robot that it has open, but for the picture."""
    situation = board.situation
    assert situation is not None
    return {
        "step": situation.step,
        "total": board.total,
        "steps_left": board.steps_left,
        "seconds_left": board.seconds_left,
        "quiet": board.quiet,
        "endings": [ending._asdict() for ending in list(board.endings)],
        "verdict": situation.verdict.as_json(),
        "history": board.scores(),
        "axes": situation.space.names,
        "can_steer": board.can_steer,
        "closed": board.closed(),
        "is_pose": is_pose(situation.space),
        "groups": axis_groups(situation.space),
        "speeds": board.speeds().tolist(),
    }


def axis_groups(space: ActionSpace) -> list[dict[str, Any]]:
    """The motion axes in sets that one hand can drive, each with the gripper of its arm.

    A gripper ends an arm. `first` is the place of a set's first axis among the motion axes.
    """
    groups: list[dict[str, Any]] = []
    for place, axis in enumerate(space.motion_axes):
        after_gripper = axis - 1 in space.gripper_axes and not is_pose(space)
        if not groups or after_gripper or len(groups[-1]["axes"]) == AXES_AT_ONCE:
            later = [gripper for gripper in space.gripper_axes if gripper > axis]
            grippers = later or space.gripper_axes[-1:]
            gripper_name = space.names[grippers[0]] if grippers else None
            groups.append({"first": place, "axes": [], "gripper": gripper_name})
        groups[-1]["axes"].append(space.names[axis])
    return groups or [{"first": 0, "axes": [], "gripper": space.names[0]}]


def encode_picture(picture: Picture) -> str | None:
    """As a JPEG in base64, or None for anything that is no image. That must never stop a robot."""
    try:
        pixels = np.asarray(picture() if callable(picture) else picture)
        stride = -(-max(pixels.shape[:2]) // LARGEST_SIDE)
        return base64.b64encode(to_jpeg(pixels[::stride, ::stride])).decode()
    except Exception:
        return None
