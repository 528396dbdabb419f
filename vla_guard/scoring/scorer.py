"""What every score has in common."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import LARGEST_VALUE, Trajectory, Vector, read_step
from vla_guard.core.verdict import AlarmKind

NO_ENTROPY = (
    "This score reads entropies, and none were given. Use guard.wrap(model), pass entropy=, "
    "or calibrate with --no-entropy."
)


class Explanation(NamedTuple):
    """What is wrong, and for how many steps it has been.

    Attributes:
        text: The reason, in an operator's words.
        steps: How long it has been so, counting this step. None if the text says when.
        kind: The same for programs.
    """

    text: str
    steps: int | None = None
    kind: AlarmKind = AlarmKind.SCORE

    def at(self, step: int) -> str:
        """The reason for an alarm at `step`."""
        return self.text if self.steps is None else f"{self.text}, since step {step - self.steps + 1}"


class Event(Explanation):
    """Something that happened once, `steps` - 1 steps ago."""

    def at(self, step: int) -> str:
        return f"{self.text} at step {step - (self.steps or 1) + 1}"


class Scorer(ABC):
    """A risk score that rises as an episode goes wrong.

    A new one needs `reset` and `advance`. To learn from episodes it adds `fit`, and to be saved in a
    guard file, `settings`.

    Attributes:
        kind: The score's name in tables and guard files. It is the class's own name unless set.
        signals: The names of the signals that `advance` takes as keyword arguments.
        needs_entropy: Whether `advance` reads its `entropy`.
        dof: The number of axes that the score takes, or None for any.
    """

    kind: ClassVar[str]
    signals: tuple[str, ...] = ()
    needs_entropy = False
    dof: int | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # An inherited name would save the subclass as its base class.
        if "kind" not in vars(cls):
            cls.kind = cls.__name__

    @abstractmethod
    def reset(self) -> None:
        """Start an episode. Assign new state rather than clearing the old, which copies may share."""

    @abstractmethod
    def advance(self, action: Vector, entropy: Vector | None, *args: Any, **signals: Any) -> float:
        """The score after one more step, whose values have been checked.

        Args:
            action: Motion as a move in the user's units, and each gripper from -1 (open) to +1 (closed).
            entropy: Nats for each axis, or None.
            args: Never passed. They let a subclass name its signals as plain parameters.
            signals: Those named in `signals`, each an array of shape (size,).
        """

    def fit(self, trajectories: Sequence[Trajectory], space: ActionSpace) -> "Scorer":
        """The score after learning from these successes and failures. It may be a new object.

        Args:
            trajectories: Whole episodes, each with its `actions`, `entropy`, `signals` and `success`.
            space: What their actions mean.
        """
        return self

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as numbers, text, lists and arrays for a guard file."""
        raise InputError(
            f"A guard file cannot hold a {type(self).__name__} until that class has a settings() method "
            "that returns its constructor's arguments."
        )

    def explain(self) -> Explanation:
        """Why the score is high now, in an operator's words."""
        return Explanation("the score is above its threshold", 1)

    def is_finished(self) -> bool:
        """Whether the policy has come to rest where this task's successes do."""
        return False

    def for_task(self, key: str | None) -> "Scorer":
        """A copy at the start of an episode of the task with this key.

        Args:
            key: The instruction without its case and punctuation, or None for an unknown task.
        """
        scorer = copy.copy(self)
        scorer.reset()
        return scorer

    def resume(self, elapsed_steps: int) -> None:  # noqa: B027
        """Called on a fresh copy when a person hands back.

        Args:
            elapsed_steps: How many steps the policy has had in this episode so far.
        """

    def update(self, action: ArrayLike, entropy: ArrayLike | None = None, **signals: ArrayLike) -> float:
        """`advance` for unchecked arrays. A step that raises leaves the state as it was.

        Args:
            action: Shape (dof,).
            entropy: Nats, shape (dof,).
            signals: Each of shape (size,).
        """
        step = read_step(action, entropy, signals)
        if self.dof not in (None, len(step.action)):
            raise InputError(f"action must have shape ({self.dof},), not ({len(step.action)},).")
        if self.needs_entropy and step.entropy is None:
            raise InputError(NO_ENTROPY)
        if step.fault:
            raise InputError(f"This step cannot be scored: {step.fault}.")
        return self.advance(step.action, step.entropy, **self.select(step.signals))

    def trace(self, actions: Array, entropy: Array | None, *args: Any, **signals: Any) -> Array:
        """The score at every step of a whole episode, shape (steps,).

        A subclass may replace this with an array form for speed.

        Args:
            actions: Shape (steps, dof), in the form that `advance` takes.
            entropy: Nats, shape (steps, dof), or None.
            args: Never passed, as for `advance`.
            signals: Each of shape (steps, size).
        """
        self.reset()
        scores = np.empty(len(actions))
        for step, action in enumerate(actions.tolist()):
            nats = None if entropy is None else entropy[step].tolist()
            scores[step] = self.advance(action, nats, **{name: rows[step] for name, rows in signals.items()})
        return scores

    def score(self, trajectory: Trajectory) -> Array:
        """`trace`, for a trajectory of the task that this scorer was made for."""
        return self.trace(trajectory.actions, trajectory.entropy, **self.select(trajectory.signals))

    def evidence(self, trajectory: Trajectory) -> dict[str, Array]:
        """Each piece of evidence by name, in the score's units, shape (steps,). For plots.

        Args:
            trajectory: A whole episode of the task that this scorer was made for.
        """
        return {self.kind: self.score(trajectory)}

    def evidence_meanings(self) -> dict[str, str]:
        """For each name that `evidence` gives, one sentence on what it measures. The report lists them."""
        return {}

    def select(self, signals: dict[str, Array]) -> dict[str, Array]:
        """Those of `signals` that this score reads."""
        try:
            return {name: signals[name] for name in self.signals}
        except KeyError as missing:
            raise InputError(f"The score {self.kind} reads the signal {missing}, which is absent.") from None


def positive(name: str, value: float) -> float:
    """`value`, which must be a number above zero."""
    if not 1 / LARGEST_VALUE <= value < LARGEST_VALUE:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def above_level(level: float, excess: Any) -> Any:
    """`level` raised by the share `excess`, so that a guard whose threshold is `level` alarms."""
    return level + max(abs(level), 1.0) * excess


def leading(names: Sequence[str], amounts: Array) -> str:
    """The one or two names that account for most of `amounts`."""
    order = np.argsort(-amounts, kind="stable")[:2]
    return " and ".join(names[index] for index in order if amounts[index] >= amounts[order[0]] / 2)
