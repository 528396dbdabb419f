"""A person's keys and sticks, between two steps of the control loop."""

import math

import numpy as np

from vla_guard.core.actions import Array

# A page repeats its motion every 50 ms, so after this many seconds the link has stalled.
MOTION_LIFETIME = 0.3
# A tap waits this long for a slow step. Any later, the move would come as a surprise.
TAP_LIFETIME = 3.0


class Sticks:
    """Each axis runs from -1 to 1. A tap, a press that begins and ends between two steps, counts for one."""

    def __init__(self, axes: int) -> None:
        self._held = np.zeros(axes)
        self._tapped = np.zeros(axes)
        # The direction in which each axis has been held since the last step, which used that press.
        self._used = np.zeros(axes)
        self._heard_at = self._tapped_at = -math.inf

    def move(self, position: object, now: float) -> None:
        """Take the sticks' position, shape (axes,). Raises ValueError or TypeError for anything else."""
        held = np.array(position, dtype=np.float64).reshape(self._held.shape)
        if not np.isfinite(held).all():
            raise ValueError("A stick's position must be finite.")
        self._held = held.clip(-1, 1)
        self._heard_at = now
        self._used[np.sign(held) != self._used] = 0
        pressed = (held != 0) & (self._used == 0)
        if pressed.any():
            self._tapped[pressed] = self._held[pressed]
            self._tapped_at = now

    def take(self, now: float) -> Array:
        """The position for this step, shape (axes,)."""
        held = self._held * (now - self._heard_at < MOTION_LIFETIME)
        # A key that is down when the link stalls is no tap.
        tapped = self._tapped * (self._held == 0) * (now - self._tapped_at < TAP_LIFETIME)
        self._tapped = np.zeros_like(tapped)
        self._used = np.sign(self._held)
        return held + tapped
