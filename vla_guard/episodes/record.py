"""One recorded episode."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import TARGET, Signals, Trajectory
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import AlarmKind

# A fingerprint rounds actions onto this grid. Its lines miss the round numbers that files are full of,
# so a trip through float32 or a spreadsheet moves no action across one.
_GRID_LINES_PER_UNIT, _GRID_OFFSET = 97.31, 0.413


class Outcome(str, Enum):
    """How an episode ended. Only the first two say anything about the policy left alone."""

    SUCCESS = "success"
    FAILURE = "failure"
    STOPPED = "stopped"
    ASSISTED = "assisted"
    RETRIED = "retried"
    CRASHED = "crashed"
    # It ran to its end with no help, and nobody has said yet whether it succeeded.
    UNLABELLED = "unlabelled"


_OUTCOME_OF_LABEL = {True: Outcome.SUCCESS, False: Outcome.FAILURE, None: Outcome.UNLABELLED}
# A guard, a person or a retry changed the course of these.
INTERFERED = (Outcome.STOPPED, Outcome.ASSISTED, Outcome.RETRIED)


class Scene(NamedTuple):
    """All it takes to set an episode up again. `scene_draw` counts the resets since seeding."""

    suite: str
    task_id: int
    init_state: int
    scene_draw: int

    @property
    def name(self) -> str:
        return f"{self.suite}-task{self.task_id:02}-init{self.init_state:03}"


class Alarm(NamedTuple):
    """An alarm, with the step that raised it, which a stopped episode has no row for."""

    step: int
    score: float
    threshold: float
    reason: str
    action: list[float]
    kind: AlarmKind = AlarmKind.SCORE
    entropy: list[float] | None = None
    signals: dict[str, list[float]] | None = None


@dataclass(eq=False)
class Episode:
    """Arrays have a row for each executed step. A row that was not measured, or not asked for, is NaN.

    Attributes:
        name: Unique within its data set.
        task: The instruction.
        outcome: How it ended.
        success: Whether the task was done, with help or without. None until somebody says.
        actions: As executed, in the user's units, shape (steps, dof).
        entropy: Nats, shape (steps, dof).
        signals: What was measured before each action, each of shape (steps, size).
        scene: How to set it up again in a simulator.
        suite: The benchmark suite.
        scores: The guard's, shape (steps,).
        proposed: With handoff, the policy's actions, shape (steps, dof).
        intervention: With handoff, where the policy did not have control, shape (steps,).
        waiting: The part of those steps in which nobody steered and the arm held still.
        retrying: The part of those steps in which a retry backed the arm off.
        frames: The camera's image at each step, as JPEG.
        alarms: Every one that was raised.
        error: What crashed it.
        ending: Why it was cut short, if a person or the lack of one did that.
        seconds: From its start to its end, by the clock.
        left_alone: Whether it was going to run to its end whatever its score. Only such episodes can set
            a threshold. None if nobody said; `settle_left_alone` then decides.
        model: The policy that played it, from its run's folder.
        step_limit: The most steps that it was allowed, where that is known.
        source: The run's folder, table or other data set that it was read from.
    """

    name: str | int
    task: str
    outcome: Outcome
    success: bool | None
    actions: Array
    entropy: Array | None = None
    signals: Signals = field(default_factory=dict)
    scene: Scene | None = None
    suite: str | None = None
    scores: Array | None = None
    proposed: Array | None = None
    intervention: Array | None = None
    waiting: Array | None = None
    retrying: Array | None = None
    frames: list[bytes] | None = None
    alarms: list[Alarm] = field(default_factory=list)
    error: str | None = None
    ending: str | None = None
    seconds: float | None = None
    left_alone: bool | None = None
    model: ModelIdentity | None = None
    step_limit: int | None = None
    source: Path | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def dof(self) -> int:
        return self.actions.shape[1]

    @property
    def position(self) -> Array | None:
        """The hand's, in metres, shape (steps, 3)."""
        return self.signals.get("position")

    @property
    def unaided(self) -> bool:
        """Whether the policy alone took it to a success or a failure."""
        return self.outcome in (Outcome.SUCCESS, Outcome.FAILURE) and len(self) > 0

    @property
    def steered(self) -> bool:
        """Whether a person had control at any step. Waiting for one does not count, nor does a retry."""
        if self.intervention is None:
            return False
        by_person = self.intervention.copy()
        for flags in (self.waiting, self.retrying):
            if flags is not None:
                by_person &= ~flags
        return bool(by_person.any())

    def labelled(self, success: bool | None) -> "Episode":
        """This episode with another label. One that was stopped, helped or retried keeps that outcome.

        Args:
            success: Whether the task was done, or None to take the label off.
        """
        outcome = self.outcome
        if outcome in _OUTCOME_OF_LABEL.values():
            outcome = _OUTCOME_OF_LABEL[success]
        return replace(self, outcome=outcome, success=success)

    @cached_property
    def key(self) -> str:
        return task_key(self.task)

    @cached_property
    def fingerprint(self) -> str:
        """Recognises the episode in another file."""
        cells = np.floor(self.actions * _GRID_LINES_PER_UNIT + _GRID_OFFSET).astype(np.int64)
        return hashlib.sha256(self.key.encode() + cells.tobytes()).hexdigest()[:12]

    def trajectory(self, space: ActionSpace, chunk_steps: int | None = None) -> Trajectory:
        """The episode as a guard would have read it live. A signal with a gap in it is left out.

        Args:
            chunk_steps: For a policy that answers in chunks, how many actions of each were executed.
                A guard then sees the arm's state only when a chunk begins.
        """
        signals = {name: rows for name, rows in self.signals.items() if np.isfinite(rows).all()}
        if chunk_steps:
            chunk_starts = np.arange(len(self)) // chunk_steps * chunk_steps
            signals = {name: rows[chunk_starts] for name, rows in signals.items()}
        if space.absolute:
            signals[TARGET] = self.actions
        entropy = self.entropy if has_entropy([self]) else None
        return Trajectory(self.key, bool(self.success), space.standardise(self.actions), entropy, signals)


def has_entropy(episodes: Sequence[Episode]) -> bool:
    """Whether every step of every episode has entropies."""
    return all(episode.entropy is not None and np.isfinite(episode.entropy).all() for episode in episodes)


def failed(episodes: Sequence[Episode | Trajectory]) -> Array:
    """True for each failure, shape (episodes,)."""
    return np.array([not episode.success for episode in episodes], dtype=bool)


def settle_left_alone(episodes: Sequence[Episode]) -> list[bool]:
    """`left_alone` for each episode of one recording, with None decided.

    Where a guard cut some episodes short, it would have cut the others too had they scored higher.
    """
    undecided = [episode for episode in episodes if episode.left_alone is None]
    interfered = any(episode.outcome in INTERFERED for episode in undecided)
    return [not interfered if episode.left_alone is None else episode.left_alone for episode in episodes]


def common_model(episodes: Sequence[Episode]) -> ModelIdentity | None:
    """The model that played these episodes, as far as it is known. Two different ones are refused."""
    models = [episode.model for episode in episodes if episode.model]
    for model in models[1:]:
        difference = model is not models[0] and models[0].difference(model)
        if difference:
            raise InputError(
                f"These episodes come from two models. Of the second, {difference}. "
                "A guard holds for one model, so calibrate on each one's episodes apart."
            )
    return models[0] if models else None
