"""What a rollout needs from a simulator."""

from typing import Any, NamedTuple, Protocol

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Scene
from vla_guard.handoff.layout import Layout


class Observation(NamedTuple):
    """What is measured between two actions. A `SensorRequest` says which optional fields are filled.

    Attributes:
        position: The point between the fingertips, shape (3,), in metres.
        gripper_width: The gap between the fingers, in metres.
        success: Whether the task is done.
        image: RGB, shape (height, width, 3), ready for the policy.
        view: RGB, for people to look at.
        layout: The true poses, for the scripted operator.
    """

    position: Array
    gripper_width: float
    success: bool
    image: Array | None = None
    view: Array | None = None
    layout: Layout | None = None

    @property
    def signals(self) -> dict[str, Any]:
        """The arm's state, as `guard.observe` and `recorder.observe` take it."""
        return {"position": self.position, "gripper_width": self.gripper_width}


class SensorRequest(NamedTuple):
    """Which optional fields of an observation to fill. Rendering is most of a step's cost."""

    image: bool = True
    view: bool = False
    layout: bool = False


class Simulator(Protocol):
    def reset(self, scene: Scene) -> tuple[str, Observation]:
        """Set up `scene`, whatever ran before, and return its instruction and first observation."""

    def step(self, action: Array) -> Observation: ...

    def close(self) -> None: ...
