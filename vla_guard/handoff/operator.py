"""What an operator sees, and what it may answer."""

from enum import Enum
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.guard import Verdict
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
    """`step` counts every executed action, a person's too. `grip` is the last gripper command."""

    control: Control
    verdict: Verdict
    task: str | None
    step: int
    grip: float
    image: Array | None = None
    layout: Layout | None = None


class Command(NamedTuple):
    """`motion` is an action without its gripper. Left out, the arm stays still and the grip as it is."""

    request: Request | None = None
    motion: ArrayLike | None = None
    grip: float | None = None


class Operator(Protocol):
    def poll(self, situation: Situation) -> Command | None:
        """Called at every step, also while the policy drives. Return at once, with None for silence."""
