"""What an operator sees, and what it may answer."""

from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.layout import Layout
from vla_guard.core.space import ActionSpace, Grip
from vla_guard.core.verdict import Verdict


class Control(str, Enum):
    """Who moves the arm. While paused, nobody does."""

    AUTONOMOUS = "autonomous"
    PAUSED = "paused"
    HUMAN = "human"
    RETRYING = "retrying"
    ABORTED = "aborted"


class Request(str, Enum):
    """A change of control that an operator asks for."""

    PAUSE = "pause"
    TAKE_OVER = "take_over"
    # From a pause: steer as a retry does. Its hand-back gives the policy a fresh attempt.
    RETRY = "retry"
    HAND_BACK = "hand_back"
    ABORT = "abort"


class Executed(NamedTuple):
    """The actions that answered one measurement, shape (actions, dof), and who had control."""

    actions: Array
    control: Control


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
        episode: The same object throughout an episode, and another in the next.
        seconds_left: Until a needed operator's silence aborts the episode.
        ending: Why the episode was cut short, once it is.
        fastest: The policy's largest step so far on each motion axis, shape (motion axes,).
        signals: What was measured before this step, by name.
        pauses: How many times the arm has paused in this episode, which tells one alarm from the next.
        measured_at: The step before which `signals` were measured. It is behind `step` while a server
            waits for its client.
        executed: The latest action or chunk that went to the arm.
        closed: For each gripper, whether it has been told to close.
    """

    control: Control
    verdict: Verdict
    task: str | None
    step: int
    space: ActionSpace
    hold: Array | None
    image: Array | None = None
    layout: Layout | None = None
    episode: object = None
    seconds_left: float | None = None
    ending: str | None = None
    fastest: Array | None = None
    signals: Mapping[str, Array] = MappingProxyType({})
    pauses: int = 0
    measured_at: int | None = None
    executed: Executed | None = None
    closed: Mapping[str, bool] = MappingProxyType({})


class Command(NamedTuple):
    """What an operator answers. Whatever is left out stays as it is.

    Attributes:
        request: A change of control.
        motion: How far to move each motion axis in this step, in its own units.
        grip: "open", "close", or a command in the gripper's own units. With several grippers, a
            mapping from their names to such values.
        action: In place of `motion` and `grip`, the whole action, shape (dof,), as a leader arm gives it.
        steps: Where one command fills a chunk, the most actions that make the motion. The rest hold.
        reason: With a request to abort, the episode's ending.
    """

    request: Request | None = None
    motion: ArrayLike | None = None
    grip: Grip | None = None
    action: ArrayLike | None = None
    steps: int | None = None
    reason: str | None = None


class Operator(Protocol):
    """Whoever takes the arm after an alarm: a person at a page, or a script."""

    def poll(self, situation: Situation) -> Command | None:
        """Called at every step, also while the policy drives. Return at once, with None for silence.

        Args:
            situation: How things stand at this step.
        """


@runtime_checkable
class Display(Protocol):
    """An operator that also wants to see each change at once, and not only at the next step."""

    def show(self, situation: Situation) -> None:
        """Called after an alarm, a change of control and an abort. Return at once."""


@runtime_checkable
class Retrier(Protocol):
    """An operator that ends some pauses by itself, so that nobody is called to those."""

    def ends_pause(self, situation: Situation) -> bool:
        """Whether the arm is in such a pause."""


class Messenger(Protocol):
    """Tells someone who is away of an alarm, as `Notifier` does."""

    def send(self, reason: str, *, task: str | None = None, image: ArrayLike | None = None) -> None:
        """Return at once."""
