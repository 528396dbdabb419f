"""What an operator sees, and what it may answer."""

from enum import Enum
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.space import ActionSpace, Grip
from vla_guard.core.verdict import Verdict
from vla_guard.handoff.layout import Layout


class Control(str, Enum):
    """Who moves the arm. While paused, nobody does."""

    AUTONOMOUS = "autonomous"
    PAUSED = "paused"
    HUMAN = "human"
    ABORTED = "aborted"


class Request(str, Enum):
    PAUSE = "pause"
    TAKE_OVER = "take_over"
    HAND_BACK = "hand_back"
    ABORT = "abort"


class Situation(NamedTuple):
    """What an operator is shown at each step.

    Attributes:
        control: Who moves the arm.
        verdict: The guard's latest.
        task: The instruction.
        step: How many actions were executed, a person's too.
        space: What the actions mean.
        hold: The action that changes nothing, shape (dof,), if one is known.
        image: RGB, shape (height, width, 3).
        layout: The true poses, in a simulator.
    """

    control: Control
    verdict: Verdict
    task: str | None
    step: int
    space: ActionSpace
    hold: Array | None
    image: Array | None = None
    layout: Layout | None = None

    @property
    def closed(self) -> dict[str, bool]:
        """For each gripper, whether it was last told to close."""
        return (
            dict.fromkeys(self.space.grippers, False) if self.hold is None else self.space.closed(self.hold)
        )

    @property
    def grip(self) -> float | None:
        """The last command to the last gripper, in its own units."""
        axes = self.space.gripper_axes
        return float(self.hold[axes[-1]]) if axes and self.hold is not None else None


class Command(NamedTuple):
    """What an operator answers. Whatever is left out stays as it is.

    Attributes:
        request: A change of control.
        motion: How far to move each motion axis in this step, in its own units.
        grip: "open", "close", or a command in the gripper's own units. With several grippers, a
            mapping from their names to such values.
    """

    request: Request | None = None
    motion: ArrayLike | None = None
    grip: Grip | None = None


class Operator(Protocol):
    def poll(self, situation: Situation) -> Command | None:
        """Called at every step, also while the policy drives. Return at once, with None for silence."""
