"""One step of a policy, checked once and then passed down the road: guard, handoff, recorder, arm."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

# The signals that say where the arm is. `features` and users' own may be anything.
ARM_STATE = ("position", "gripper_width", "joints")
# Given to scores by the guard itself when the action space is absolute: the action as it was commanded.
TARGET = "target"

# Far past any real command or entropy, and small enough that no score can overflow.
LARGEST_VALUE = 1e12
# An entropy computed elsewhere in float32 can round to just under zero.
LOWEST_ENTROPY = -1e-4
MAX_SIGNAL_SIZE = 65_536
# These are columns of a recorded episode, or arguments of the calls that take signals.
RESERVED_NAMES = ("action", "entropy", "proposed", "eef", "image", "layout", "fault", "executed", TARGET)
_OTHER_COLUMNS = (
    "episode",
    "task",
    "success",
    "outcome",
    "suite",
    "step",
    "score",
    "frame",
    "waiting",
    "retrying",
)

_ROWS_ADVICE = (
    " For a chunk, say how many of its actions are executed, with chunk_steps or executed=."
    " For a batch of environments, use guard.batch(size)."
)

# At the size of an action, lists are several times faster than arrays.
Vector = list[float]
Signals = dict[str, Array]


class Step(NamedTuple):
    """An action that a policy proposes, and what was measured before it.

    Attributes:
        action: In the user's units.
        entropy: Nats for each axis, or None.
        signals: Each of shape (size,), by name.
        fault: Why the step cannot be trusted, if so.
        model_output: The action as a wrapped model returned it, with its gripper not yet converted.
    """

    action: Vector
    entropy: Vector | None
    signals: Signals
    fault: str | None = None
    model_output: Vector | None = None


class Chunk(NamedTuple):
    """One answer of a policy.

    Attributes:
        steps: The actions that the robot is to execute.
        tail: The rest of the answer, which reaches the robot too.
    """

    steps: Sequence[Step]
    tail: Sequence[Vector] = ()


@dataclass(eq=False)
class Trajectory:
    """A whole episode as the scores read it.

    Attributes:
        task: The instruction's `task_key`.
        success: How the episode ended.
        actions: Shape (steps, dof), from `ActionSpace.standardise`.
        entropy: Nats, shape (steps, dof), or None.
        signals: Each of shape (steps, size), by name.
    """

    task: str
    success: bool
    actions: Array
    entropy: Array | None = None
    signals: Signals = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.actions)


def read_step(
    action: ArrayLike,
    entropy: ArrayLike | None = None,
    signals: Mapping[str, Any] | None = None,
    fault: str | None = None,
) -> Step:
    """A step from the user's arrays, lists or tensors, which are copied.

    A wrong shape raises `InputError`. A value that is no usable number becomes the step's `fault`.
    """
    values = _read_array("action", action)
    if values.ndim != 1 or not values.size:
        advice = _ROWS_ADVICE if values.ndim == 2 else ""
        raise InputError(f"action must have shape (axes,), not {values.shape}.{advice}")
    nats = None
    if entropy is not None:
        entropies = _read_array("entropy", entropy)
        if entropies.shape != values.shape:
            raise InputError(f"entropy must have shape {values.shape}, not {entropies.shape}.")
        nats = entropies.tolist()
    commands = values.tolist()
    return Step(commands, nats, read_signals(signals) if signals else {}, fault or _fault(commands, nats))


def read_chunk(
    chunk: ArrayLike, executed: int, entropy: ArrayLike | None, signals: Mapping[str, Any]
) -> Chunk:
    """A chunk of shape (actions, dof). Its first `executed` actions are steps that share one measurement."""
    actions = _read_array("action", chunk)
    if not isinstance(executed, int | np.integer) or executed < 1:
        raise InputError(f"The number of actions executed must be a whole number above 0, not {executed!r}.")
    if actions.ndim != 2 or len(actions) < executed or not actions.size:
        raise InputError(f"A chunk must have shape ({executed} or more, axes), not {actions.shape}.")
    entropies: Any = [None] * executed if entropy is None else _read_array("entropy", entropy)
    if entropy is not None and entropies.shape != actions.shape:
        raise InputError(f"entropy must have shape {actions.shape}, not {entropies.shape}.")
    # The whole chunk reaches the robot, so a NaN anywhere in it counts.
    fault = _fault(actions.ravel().tolist(), None)
    measured = read_signals(signals)
    steps = [read_step(action, nats, None, fault) for action, nats in zip(actions[:executed], entropies)]
    return Chunk([step._replace(signals=measured) for step in steps], actions[executed:].tolist())


def read_actions(
    action: ArrayLike, executed: int | None, entropy: ArrayLike | None, signals: Mapping[str, Any]
) -> Chunk:
    """One action of shape (dof,) or, if `executed` says how many of its actions count, a chunk."""
    actions = _read_array("action", action)
    if executed is not None and actions.ndim == 2:
        return read_chunk(actions, executed, entropy, signals)
    return Chunk([read_step(actions, entropy, signals)])


def read_signals(signals: Mapping[str, Any]) -> Signals:
    """Each signal as an array of shape (size,). One that is None was not measured."""
    vectors = {}
    for name, value in signals.items():
        if value is None:
            continue
        check_signal_name(name)
        vector = _read_array(name, value).flatten()
        if not 0 < len(vector) <= MAX_SIGNAL_SIZE:
            raise InputError(f"{name} must hold 1 to {MAX_SIGNAL_SIZE:,} numbers, not {len(vector):,}.")
        if name == "position" and len(vector) % 3:
            raise InputError(f"position must hold x, y and z for each hand, not {len(vector)} numbers.")
        vectors[name] = vector
    return vectors


@lru_cache(maxsize=256)
def check_signal_name(name: str) -> None:
    if name in RESERVED_NAMES or name in _OTHER_COLUMNS:
        raise InputError(f"{name} cannot be a signal's name, as it has another meaning.")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise InputError(f"A signal's name has only small letters, digits and underscores, unlike {name!r}.")


def is_usable(values: Vector) -> bool:
    """False if any value is NaN, infinite or absurdly large."""
    return math.hypot(*values) < LARGEST_VALUE


def _fault(action: Vector, entropy: Vector | None) -> str | None:
    if not is_usable(action):
        return "the action is NaN, infinite or absurdly large"
    if entropy is not None and not (sum(entropy) < LARGEST_VALUE and min(entropy) > LOWEST_ENTROPY):
        return "an entropy is NaN, infinite or negative"
    return None


def _read_array(name: str, values: Any) -> Array:
    # A tensor may be on a GPU or in bfloat16, neither of which numpy can read.
    is_tensor = hasattr(values, "detach")
    try:
        return np.asarray(values.tolist() if is_tensor else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
