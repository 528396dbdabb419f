"""What a rollout needs from a simulator."""

from typing import NamedTuple, Protocol

from vla_guard.actions import Array
from vla_guard.episodes.record import Scene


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


class Observation(NamedTuple):
    """`image` is ready for the policy, `view` is for people. Each optional field is filled on request."""

    position: Array
    success: bool
    image: Array | None = None
    view: Array | None = None
    layout: Layout | None = None


class Senses(NamedTuple):
    """Which optional fields of an observation to fill. Rendering is most of a step's cost."""

    image: bool = True
    view: bool = False
    layout: bool = False


class Simulator(Protocol):
    def reset(self, scene: Scene) -> tuple[str, Observation]:
        """Set up `scene`, whatever ran before, and return its instruction and first observation."""

    def step(self, action: Array) -> Observation: ...

    def close(self) -> None: ...
