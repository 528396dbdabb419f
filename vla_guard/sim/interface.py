"""What a rollout needs from a simulator."""

from typing import NamedTuple, Protocol

from vla_guard.core.actions import Array
from vla_guard.core.layout import Layout
from vla_guard.episodes.record import Scene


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
    def signals(self) -> dict[str, Array | float]:
        """The arm's state, as `guard.observe` and `recorder.observe` take it."""
        return {"position": self.position, "gripper_width": self.gripper_width}


class SensorRequest(NamedTuple):
    """Which optional fields of an `Observation` to fill. Rendering is most of a step's cost.

    Attributes:
        image: Render the policy's camera.
        view: Render a camera for people to look at.
        layout: Read the true poses of the hand and the objects.
    """

    image: bool = True
    view: bool = False
    layout: bool = False


class Simulator(Protocol):
    """One simulated arm, controlled at 20 Hz."""

    def reset(self, scene: Scene) -> tuple[str, Observation]:
        """Set up `scene`, whatever ran before, and return its instruction and first observation."""

    def step(self, action: Array) -> Observation:
        """Execute one action, and return what is measured after it.

        Args:
            action: Shape (7,), each from -1 to 1: the change in x, y and z (1 is 5 cm), the change in
                rotation as an axis-angle vector (1 is 0.5 rad), and the gripper (-1 opens, 1 closes).
        """

    def close(self) -> None:
        """Free the scene and its OpenGL context."""
