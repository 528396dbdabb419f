"""An operator for pick-and-place that needs nobody present. It reads a simulator's true poses."""

import numpy as np

from vla_guard.core.actions import CLOSED, OPEN, Array
from vla_guard.core.layout import Grasp, Layout
from vla_guard.supervisor.operator import Command, Control, Request, Situation

# Command per metre and per radian of error.
MOVE_GAIN, TURN_GAIN = 22.0, 1.0
CLOSING_STEPS, STALL_STEPS, SLIP_STEPS = 15, 8, 3
HOVER = 0.06


class ScriptedOperator:
    """Takes over at an alarm and finishes the task: approach, grasp, carry, release, and retry if need be."""

    _trail: list[Array]
    _slipping: int

    def __init__(self) -> None:
        self._reset()

    def poll(self, situation: Situation) -> Command | None:
        if situation.control in (Control.AUTONOMOUS, Control.RETRYING):
            self._reset()
            return None
        if (layout := situation.layout) is None:
            return Command(Request.ABORT)
        self._trail = [*self._trail[-STALL_STEPS:], layout.hand]
        if situation.control is Control.PAUSED:
            self._gap = layout.finger_gap
        gripped = layout.holding and abs(layout.finger_gap - self._gap) < 0.003
        # Contacts flicker while an item is carried, so a grasp counts as lost only after a few steps.
        self._gap, self._slipping = layout.finger_gap, 0 if gripped else self._slipping + 1
        carrying = any(situation.closed.values()) and self._slipping < SLIP_STEPS
        target, yaw, grip = self._carry(layout) if carrying else self._fetch(layout)
        move = MOVE_GAIN * (target - layout.hand)
        motion = [*(move / max(1, np.abs(move).max())), *(TURN_GAIN * _turn(layout, yaw)).clip(-0.4, 0.4)]
        return Command(Request.TAKE_OVER, motion, grip)

    def _reset(self) -> None:
        self._trail = []
        self._failed: list[float] = []
        self._yaw: float | None = None
        self._closing = self._waiting = 0
        self._gap, self._slipping = np.inf, SLIP_STEPS
        self._lift_to: float | None = None

    def _fetch(self, layout: Layout) -> tuple[Array, float, float]:
        if self._waiting:
            self._waiting -= 1
            return layout.hand + np.array([0, 0, 0.02 * (self._waiting < 4)]), _yaw(layout), OPEN
        if self._closing == CLOSING_STEPS:
            return self._retry(layout)
        grasp = self._choose(layout)
        if self._closing:
            self._closing += 1
            return grasp.position, grasp.yaw, CLOSED
        offset = grasp.position - layout.hand
        aside = np.hypot(*offset[:2]) + 0.04 * abs(_wrapped(grasp.yaw - _yaw(layout)))
        if aside < 0.012 and offset[2] > -0.015 and layout.finger_gap > 0.06:
            self._closing = 1
        elif self._stalled():
            if offset[2] < -0.02 or aside > 0.025:
                return self._retry(layout)
            self._closing = 1
        # Down a funnel, and never sideways from below its wall.
        height = np.clip(4 * (aside - 0.012) + (layout.finger_gap < 0.06), 0, HOVER)
        sideways = offset[:2] * np.clip(1.5 - (offset[2] + height) / 0.02, 0, 1)
        return np.array([*(layout.hand[:2] + sideways), grasp.position[2] + height]), grasp.yaw, OPEN

    def _carry(self, layout: Layout) -> tuple[Array, float, float]:
        self._closing = CLOSING_STEPS
        if self._lift_to is None:
            self._lift_to = max(layout.carry_height, min(layout.item[2] + 0.07, layout.carry_height + 0.3))
        offset = layout.destination - layout.item
        aside = np.hypot(*offset[:2])
        if aside < 0.02 and (offset[2] > -0.008 or self._stalled()):
            self._waiting = 10
            return layout.hand, _yaw(layout), OPEN
        height = layout.destination[2] + 3 * max(aside - 0.012, 0)
        climb = min(height, self._lift_to) - layout.item[2]
        return (
            layout.hand + np.append(offset[:2] * np.clip(1.5 - climb / 0.03, 0, 1), climb),
            _yaw(layout),
            CLOSED,
        )

    def _choose(self, layout: Layout) -> Grasp:
        def cost(grasp: Grasp) -> float:
            turn, reach = (
                abs(_wrapped(grasp.yaw - _yaw(layout))),
                np.linalg.norm(grasp.position - layout.hand),
            )
            habit = 0.06 * self._failed.count(grasp.yaw) - 0.1 * (grasp.yaw == self._yaw)
            return float(3 * grasp.blocked + 0.06 * turn + 0.3 * reach + habit)

        grasp = min(layout.grasps, key=cost)
        self._yaw = grasp.yaw
        return grasp

    def _retry(self, layout: Layout) -> tuple[Array, float, float]:
        failed = [*self._failed, *([] if self._yaw is None else [self._yaw])]
        self._reset()
        self._failed, self._waiting = failed, 4
        return layout.hand, _yaw(layout), OPEN

    def _stalled(self) -> bool:
        return len(self._trail) > STALL_STEPS and bool(
            np.linalg.norm(self._trail[-1] - self._trail[0]) < 0.003
        )


def _yaw(layout: Layout) -> float:
    """The direction of the line that the fingers close along."""
    return float(np.arctan2(layout.hand_rotation[1, 0], layout.hand_rotation[0, 0]))


def _wrapped(angle: float) -> float:
    """Half a turn swaps the fingers, which is the same grasp."""
    return (angle + np.pi / 2) % np.pi - np.pi / 2


def _turn(layout: Layout, yaw: float) -> Array:
    """The rotation vector that points the hand straight down and its fingers along `yaw`."""
    upright = np.cross(layout.hand_rotation[:, 2], [0, 0, -1])
    return upright + np.array([0, 0, _wrapped(yaw - _yaw(layout))])
