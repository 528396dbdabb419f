"""What every score has in common."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

Step = list[float]

# Far past any real command or entropy, and small enough that no score can overflow.
LARGEST_VALUE = 1e12


class Explanation(NamedTuple):
    """What is wrong, and for how many steps it has been."""

    text: str
    steps: int


class Scorer(ABC):
    """A risk score that rises as an episode goes wrong. A new one needs `reset` and `advance`."""

    kind: ClassVar[str]
    needs_entropy = False
    dof: int | None = None

    @abstractmethod
    def reset(self) -> None:
        """Start an episode. Assign new state rather than clearing the old, which copies may share."""

    @abstractmethod
    def advance(self, action: Step, entropy: Step | None) -> float:
        """The score after one more step, whose values have been checked."""

    def update(self, action: ArrayLike, entropy: ArrayLike | None = None) -> float:
        """The score after one more step. A step that raises leaves the state as it was."""
        step = read_step(action, entropy, self.dof, self.needs_entropy)
        if fault := value_fault(*step):
            raise InputError(f"This step cannot be scored: {fault}.")
        return self.advance(*step)

    def for_task(self, key: str | None) -> "Scorer":
        """A copy at the start of an episode of the task with this `task_key`."""
        scorer = copy.copy(self)
        scorer.reset()
        return scorer

    def trace(self, actions: Array, entropy: Array | None) -> Array:
        """The score at every step of a whole episode. Subclasses replace this with an array form."""
        self.reset()
        rows = [None] * len(actions) if entropy is None else entropy.tolist()
        return np.array([self.advance(action, row) for action, row in zip(actions.tolist(), rows)])

    def explain(self) -> Explanation:
        return Explanation("the score is above its threshold", 1)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data for a guard file."""
        raise InputError(f"A guard file cannot hold a {type(self).__name__}, only the built-in scores.")


def task_key(task: str) -> str:
    """An instruction with its letter case and spacing taken out."""
    return " ".join(task.casefold().split())


def read_step(
    action: ArrayLike, entropy: ArrayLike | None, dof: int | None, needs_entropy: bool
) -> tuple[Step, Step | None]:
    """One step as lists, which at this size are several times faster than arrays."""
    values = _read_vector("action", action, dof)
    if entropy is not None:
        return values, _read_vector("entropy", entropy, len(values))
    if needs_entropy:
        raise InputError(
            "This score reads entropies, and none were given. Use guard.wrap(model), pass entropy=, "
            "or calibrate with --no-entropy."
        )
    return values, None


def value_fault(action: Step, entropy: Step | None) -> str | None:
    if not math.hypot(*action) < LARGEST_VALUE:
        return "the action is NaN, infinite or absurdly large"
    # An entropy computed elsewhere in float32 can round to just under zero.
    if entropy is not None and not (sum(entropy) < LARGEST_VALUE and min(entropy) > -1e-4):
        return "an entropy is NaN, infinite or negative"
    return None


def positive(name: str, value: float) -> float:
    if not 1 / LARGEST_VALUE <= value < LARGEST_VALUE:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def leading(names: Sequence[str], amounts: Array) -> str:
    """The one or two names that account for most of `amounts`."""
    order = np.argsort(-amounts, kind="stable")[:2]
    return " and ".join(names[index] for index in order if amounts[index] >= amounts[order[0]] / 2)


def _read_vector(name: str, values: Any, length: int | None) -> Step:
    try:
        vector = np.asarray(values.tolist() if hasattr(values, "detach") else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a vector of numbers: {error}") from error
    if vector.ndim != 1 or not vector.size or len(vector) != (length or len(vector)):
        raise InputError(f"{name} must have shape ({length or 'axes'},), not {vector.shape}.")
    return vector.tolist()
