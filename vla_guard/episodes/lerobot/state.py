"""From a robot's state vector to the signals that a guard reads."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Signals
from vla_guard.episodes.lerobot.axes import Axes

# How the user says that a state vector is laid out, as for `serve --state`.
State = Literal["libero", "joints", "none"]

# No arm reaches further, and no gripper opens wider, so larger numbers are not metres.
LONGEST_REACH, WIDEST_GRIPPER = 5.0, 0.25
# The first of a hand's three axes, such as x, ee.x or left_eef_x, or the first in a column such as eef_pos.
_HAND_X = re.compile(r"(?P<hand>((left|right)[._])?((ee|eef|tcp|cartesian)(_pos(e|ition)?)?[._])?)x")
_HAND_0 = re.compile(r"(?P<hand>((left|right)[._])?(ee|eef|tcp|cartesian)_pos(e|ition)?[._])0")


class StateLayout(NamedTuple):
    """Which axes of a state vector are which.

    Attributes:
        position: The axes x, y and z of each hand, in metres.
        width: The axis of the gripper's width in metres, or those of two mirrored fingers.
    """

    position: Sequence[int] = ()
    width: Sequence[int] = ()

    def is_in_metres(self, states: Array) -> bool:
        """Whether states of shape (steps, axes) can be laid out like this."""
        reach, width = (np.abs(states[:, axes]).max(initial=0) for axes in self)
        return bool(reach < LONGEST_REACH and width < WIDEST_GRIPPER)

    def signals(self, states: Array) -> Signals:
        """The signals in states of shape (steps, axes). With no hand among them, they are `joints`."""
        if self.position:
            signals = {"position": states[:, self.position], "state": states}
        else:
            signals = {"joints": states}
        if self.width:
            signals["gripper_width"] = np.abs(states[:, self.width]).sum(axis=1, keepdims=True)
        return signals


# The hand's position, its rotation, and two fingers that mirror each other.
LIBERO_STATE, LIBERO_STATE_SIZE = StateLayout(position=[0, 1, 2], width=[6, 7]), 8


def state_layout(states: Axes, declared: State | None) -> tuple[StateLayout, list[str]]:
    """The layout that the user declared, or else the one that the axes' names give, and notes."""
    rows = np.concatenate(states.episodes)
    if declared == "joints":
        return StateLayout(), []
    if declared == "libero":
        if len(states.names) != LIBERO_STATE_SIZE or not LIBERO_STATE.is_in_metres(rows):
            raise InputError(
                "LIBERO's state is a hand's position, its rotation and two fingers, in metres. "
                f"This one begins with {rows[0].round(3).tolist()}. Try --state joints."
            )
        return LIBERO_STATE, []

    width = [axis for axis, name in enumerate(states.names) if name == "gripper_width"]
    layout = StateLayout(_hand_axes(states.names), width)
    if not layout.is_in_metres(rows):
        return StateLayout(), ["the state's hand or gripper is not in metres, so it is all read as joints."]
    if len(states.names) == LIBERO_STATE_SIZE and not width:
        read_as = "has no gripper width" if layout.position else "is read as joints"
        return layout, [f"the state {read_as}. If it is LIBERO's, say so with --state libero."]
    return layout, []


def _hand_axes(names: list[str]) -> list[int]:
    axes: list[int] = []
    for start, name in enumerate(names):
        for pattern, endings in ((_HAND_X, "xyz"), (_HAND_0, "012")):
            first = pattern.fullmatch(name)
            if first and names[start : start + 3] == [first["hand"] + ending for ending in endings]:
                axes += range(start, start + 3)
    return axes
