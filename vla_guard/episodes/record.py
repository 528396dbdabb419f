"""An episode, and a set of them."""

import hashlib
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.guard import Guard
from vla_guard.scoring import task_key


class Outcome(str, Enum):
    """How an episode ended. Only the first two say anything about the policy left alone."""

    SUCCESS = "success"
    FAILURE = "failure"
    STOPPED = "stopped"
    ASSISTED = "assisted"
    CRASHED = "crashed"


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
    """An alarm, with the action that the policy proposed at that step."""

    step: int
    score: float
    threshold: float
    reason: str
    action: list[float]


@dataclass(eq=False)
class Episode:
    """Arrays have a row for each executed step. Where the policy was not asked, its rows are NaN."""

    name: str | int
    task: str
    outcome: Outcome
    success: bool
    actions: Array
    entropy: Array | None = None
    position: Array | None = None
    scene: Scene | None = None
    suite: str | None = None
    scores: Array | None = None
    proposed: Array | None = None
    intervention: Array | None = None
    frames: list[bytes] | None = None
    alarms: list[Alarm] = field(default_factory=list)
    error: str | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def dof(self) -> int:
        return self.actions.shape[1]

    @cached_property
    def key(self) -> str:
        return task_key(self.task)

    @cached_property
    def fingerprint(self) -> str:
        """Recognises the episode in another file, also after a trip through float32 or a spreadsheet."""
        coarse = np.floor(self.actions * 97.31 + 0.413).astype(np.int64)
        return hashlib.sha256(self.key.encode() + coarse.tobytes()).hexdigest()[:12]


@dataclass
class Dataset:
    """Episodes, with what is known of where they came from. `notes` are for the user to read."""

    episodes: list[Episode]
    model: ModelIdentity | None = None
    entropy_from_safe: bool = False
    gripper_open: int | None = None
    notes: list[str] = field(default_factory=list)

    def labelled(self) -> list[Episode]:
        """The successes and failures, which are all that calibration and evaluation may use."""
        if any(episode.outcome in (Outcome.STOPPED, Outcome.ASSISTED) for episode in self.episodes):
            raise InputError(
                "This run's episodes were stopped or handed over, so its high-scoring successes "
                "are missing and its outcomes are not the policy's. Record with no guard, or --on-alarm log."
            )
        episodes = [e for e in self.episodes if e.outcome in (Outcome.SUCCESS, Outcome.FAILURE) and len(e)]
        if not episodes:
            raise InputError("There are no finished episodes here.")
        return episodes

    def check_guard(self, guard: Guard) -> list[str]:
        """Refuse a guard that cannot score these episodes, and return what else the user should know."""
        provenance, episodes = guard.provenance, [episode for episode in self.episodes if len(episode)]
        dof = provenance.dof if provenance else guard.scorer.dof
        if episodes and dof not in (None, found := episodes[0].dof):
            raise InputError(f"The guard takes {dof} axes, and these episodes have {found}.")
        if guard.needs_entropy and not has_entropy(episodes):
            raise InputError(
                "The guard reads entropies, which these episodes lack. Calibrate with --no-entropy."
            )
        if guard.needs_entropy and provenance and provenance.entropy_from_safe != self.entropy_from_safe:
            raise InputError(
                "SAFE's logger reads tokens one off from vla-guard's, and only one of this guard and these "
                "episodes comes from it, so their entropies differ. Calibrate with --no-entropy."
            )
        if (
            provenance
            and provenance.model
            and self.model
            and (how := provenance.model.difference(self.model))
        ):
            return [f"These episodes come from another model than the guard was calibrated on: {how}."]
        return []

    def without_entropy(self) -> "Dataset":
        return replace(
            self, episodes=[replace(e, entropy=None) for e in self.episodes], entropy_from_safe=False
        )


def has_entropy(episodes: list[Episode]) -> bool:
    return all(episode.entropy is not None for episode in episodes)


def failed(episodes: list[Episode]) -> Array:
    return np.array([not episode.success for episode in episodes], dtype=bool)
