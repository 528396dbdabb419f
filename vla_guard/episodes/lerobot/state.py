"""From a robot's state vector to the signals that a guard reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.step import Signals
from vla_guard.episodes.lerobot.axes import is_placeholder, words

_HAND = {"ee", "eef", "tcp", "cartesian", "end", "effector"}
_NOT_A_PLACE = {"axis", "angle", "rot", "ori", "orientation", "quat", "euler", "vel", "velocity", "force"}
# No arm reaches further, and no gripper opens wider, so larger numbers are not metres.
LONGEST_REACH, WIDEST_GRIPPER = 5.0, 0.25
# LIBERO's state is the hand's position, its rotation, and two fingers that mirror each other.
_LIBERO_SIZE, _LIBERO_FINGERS = 8, (6, 7)


class StateLayout(NamedTuple):
    """Where a state vector holds the hand and the gripper.

    Attributes:
        position: The axes x, y and z of each hand, in metres.
        width: The axis of the gripper's width in metres, or those of two mirrored fingers.
    """

    position: Sequence[int] = ()
    width: Sequence[int] = ()

    @classmethod
    def find(cls, names: Sequence[str], states: Array) -> "StateLayout":
        """The layout that the axes' names show, and that `states`, shape (steps, axes), bear out."""
        position = _hand_axes(names)
        width = [axis for axis, name in enumerate(names) if {"gripper", "width"} <= words(name)]
        unnamed = all(map(is_placeholder, names))
        if len(names) == _LIBERO_SIZE and (position or unnamed) and _are_fingers(*states[:, -2:].T):
            position, width = [0, 1, 2], list(_LIBERO_FINGERS)
        elif len(width) > 1:
            width = []
        if not np.abs(states[:, position]).max(initial=0) < LONGEST_REACH:
            position = []
        if not np.abs(states[:, width]).max(initial=0) < WIDEST_GRIPPER:
            width = []
        return cls(position, width)

    def signals(self, states: Array) -> Signals:
        """The signals in one state or in many, shape (..., axes). Without a hand, all of it is `joints`."""
        signals = {"position": states[..., self.position], "state": states} if self.position else {}
        if not self.position:
            signals["joints"] = states
        if self.width:
            signals["gripper_width"] = np.abs(states[..., self.width]).sum(axis=-1, keepdims=True)
        return signals


def _hand_axes(names: Sequence[str]) -> list[int]:
    axes: list[int] = []
    for start in range(len(names) - 2):
        triple = [words(name) for name in names[start : start + 3]]
        shared = set.intersection(*triple)
        differences = [name - shared for name in triple]
        is_xyz = differences == [{"x"}, {"y"}, {"z"}]
        is_numbered = differences == [{"0"}, {"1"}, {"2"}] and shared & {"pos", "pose", "position"}
        of_a_hand = shared & _HAND or (is_xyz and shared <= {"pos", "position"})
        if (is_xyz or is_numbered) and of_a_hand and not shared & _NOT_A_PLACE:
            axes += range(start, start + 3)
    return axes


def _are_fingers(left: Array, right: Array) -> bool:
    width = left - right
    return bool(0 < width.mean() < WIDEST_GRIPPER and np.abs(left + right).mean() < 0.25 * width.mean())
