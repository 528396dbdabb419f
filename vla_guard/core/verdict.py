"""What a guard makes of a step."""

import math
from typing import Any, NamedTuple

from vla_guard.core.actions import Array

# How the reason begins when a step could not be trusted or scored.
FAULT = "fault:"


class Verdict(NamedTuple):
    """The guard's judgement of the latest action, known before that action is executed.

    Attributes:
        step: Counts from 0, and is -1 before an episode's first action.
        score: The risk, which rises as the episode goes wrong.
        threshold: The alarm is raised when the score is strictly above this.
        alarm: Stays set until a reset or a person's hand-back.
        reason: Why the alarm was raised, in an operator's words.
        entropy: Nats for each axis, shape (dof,), if the step had them.
        familiar: False for a task that calibration never saw, which task-independent scores judge.
    """

    step: int
    score: float
    threshold: float
    alarm: bool = False
    reason: str | None = None
    entropy: Array | None = None
    familiar: bool = True

    def as_json(self) -> dict[str, Any]:
        """Plain data, with None for the infinities and NaNs that JSON lacks."""
        fields = self._asdict()
        fields["score"] = _finite(self.score)
        fields["threshold"] = _finite(self.threshold)
        if self.entropy is not None:
            fields["entropy"] = [_finite(nats) for nats in self.entropy.tolist()]
        return fields


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
