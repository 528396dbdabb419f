"""What a guard makes of a step."""

import math
from enum import Enum
from typing import Any, NamedTuple

from vla_guard.core.actions import Array


class AlarmKind(str, Enum):
    """What raised an alarm."""

    # The step cannot be trusted or scored: a NaN, a fault of the model, a signal that stopped.
    FAULT = "fault"
    # The actions or the arm's state are in other units than the guard expects.
    MISMATCH = "mismatch"
    # A score passed its threshold, and names no particular sign of failure.
    SCORE = "score"
    # The arm has left the paths of the task's successes, or their timing.
    OFF_ROUTE = "off route"
    # The gripper closed on nothing.
    EMPTY_GRASP = "empty grasp"
    # The gripper held the object, and lost it.
    DROP = "dropped object"
    # A joint does not follow its target.
    JAM = "jammed joint"
    # The arm hardly moves.
    STALL = "stall"
    # Too much of the task is left for the time that has passed.
    LOST_TIME = "lost time"
    # The gripper keeps closing and letting go.
    REGRASP = "regrasp"
    # The commands jerk back and forth.
    JITTER = "jitter"
    # The policy's entropy is high.
    DOUBT = "doubt"
    # The attempt has outlasted every success.
    DEADLINE = "deadline"

    @property
    def is_fault(self) -> bool:
        """Whether the trouble is with the step itself, and says nothing of how the task is going."""
        return self in (AlarmKind.FAULT, AlarmKind.MISMATCH)


class Verdict(NamedTuple):
    """The guard's judgement of the latest action, known before that action is executed.

    Attributes:
        step: Counts from 0, and is -1 before an episode's first action.
        score: The risk, which rises as the episode goes wrong.
        threshold: The alarm is raised when the score is strictly above this.
        alarm: Stays set until a reset or a hand-back.
        reason: Why the alarm was raised, in words for people.
        entropy: Nats for each axis, shape (dof,), if the step had them.
        familiar: False for a task that calibration never saw, which task-independent scores judge.
        kind: What raised the alarm, for programs. None while there is no alarm.
        finished: The policy has come to rest where this task's successes do. It is no claim of success.
    """

    step: int
    score: float
    threshold: float
    alarm: bool = False
    reason: str | None = None
    entropy: Array | None = None
    familiar: bool = True
    kind: AlarmKind | None = None
    finished: bool = False

    @property
    def is_fault(self) -> bool:
        """Whether a step could not be trusted. Such an action must not be executed."""
        return self.kind is not None and self.kind.is_fault

    def as_json(self) -> dict[str, Any]:
        """Plain data, with None for the infinities and NaNs that JSON lacks."""
        fields = self._asdict()
        fields["score"] = _finite(self.score)
        fields["threshold"] = _finite(self.threshold)
        fields["kind"] = self.kind and self.kind.value
        if self.entropy is not None:
            fields["entropy"] = [_finite(nats) for nats in self.entropy.tolist()]
        return fields


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
