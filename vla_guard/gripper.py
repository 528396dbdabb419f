"""Grippers written as 0 and 1, which never change sign and so would be scored as if they never moved."""

import warnings
from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import CLOSED, OPEN, Array

# What OpenVLA's `predict_action` returns for an open gripper: the centre of the top bin.
RAW_OPEN = 254 / 255


def find_open_value(episodes: Sequence[Array]) -> int | None:
    """How these episodes' gripper commands write "open": -1, 0 or 1. None if they are not two-valued."""
    grips = np.concatenate(episodes)
    if np.mean(np.abs(grips) == 1) > 0.99 and grips.min() < 0:
        return -1
    if (
        np.mean(np.minimum(np.abs(grips), np.abs(grips - 1)) < 0.05) < 0.9
        or not grips.min() < 0.5 < grips.max()
    ):
        return None
    # Either value may mean open, but episodes begin with an open hand.
    begins_high = np.mean([episode[0] > 0.5 for episode in episodes]) >= 0.5
    return int(begins_high or np.isclose(grips, RAW_OPEN).any())


def to_signed(grips: Array | float, open_value: int) -> Array:
    return np.where(np.abs(grips - open_value) < 0.5, OPEN, CLOSED)


class GripperReader:
    """Reads live gripper commands as the calibration data wrote them, until they prove to be otherwise."""

    def __init__(self, open_value: int) -> None:
        self._open_value = open_value

    def executed(self, grip: float) -> float:
        if grip == OPEN:
            self._open_value = -1
        elif abs(grip - RAW_OPEN) < 1e-6:
            self._open_value = 1
        if self._open_value != -1:
            return float(to_signed(grip, self._open_value))
        if grip == 0:
            warnings.warn(
                "The gripper is 0, but this guard was calibrated on -1 (open) and +1 (closed). "
                "Convert a 0/1 gripper with vla_guard.to_executed(action).",
                stacklevel=3,
            )
        return grip
