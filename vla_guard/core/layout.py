"""What a simulator tells the scripted operator about its scene."""

from typing import NamedTuple

from vla_guard.core.actions import Array


class Grasp(NamedTuple):
    """Where the point between the fingertips should be, and the horizontal line they close along.

    `blocked` is how deep, in metres summed over the hand, other things stand in its way.
    """

    position: Array
    yaw: float
    blocked: float = 0.0


class Layout(NamedTuple):
    """The true poses in a pick-and-place task, in world coordinates. No policy sees them."""

    hand: Array
    hand_rotation: Array
    finger_gap: float
    holding: bool
    item: Array
    grasps: list[Grasp]
    destination: Array
    carry_height: float
