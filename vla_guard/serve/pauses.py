"""A client that falls silent may have paused one attempt, or begun another. The server never guesses."""

import statistics
from collections import deque
from typing import NamedTuple

from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Step
from vla_guard.core.verdict import FAULT, Verdict
from vla_guard.guard import Guard
from vla_guard.guard.guard import Callback

# Nobody sets a scene up again in fewer seconds.
SHORTEST_PAUSE = 3.0
# A pause is this many times as long as the client usually takes between two requests.
TIMES_USUAL = 5
REMEMBERED_SILENCES = 15
# The oldest readings give way beyond this many.
MAX_READINGS = 8
# A gripper that opens after fewer steps has carried nothing.
SHORTEST_CARRY = 3


class Pause(NamedTuple):
    """A silence of `seconds` before the step `step`."""

    step: int
    seconds: float


class Rhythm:
    """Tells a pause from a client's usual time between a reply and its next request."""

    def __init__(self) -> None:
        self._silences: deque[float] = deque(maxlen=REMEMBERED_SILENCES)

    def is_pause(self, silence: float, gap: float) -> bool:
        """Take one more silence, in seconds. One that is longer than `gap` is always a pause."""
        usual = statistics.median_low(self._silences) if self._silences else gap
        self._silences.append(silence)
        return silence > min(gap, max(SHORTEST_PAUSE, TIMES_USUAL * usual))


class PauseAwareGuard(Guard):
    """Reads an episode both ways after a pause: as going on, and as starting there.

    It alarms once every reading has. One of them is true, so the false-alarm bound holds either way.

    Attributes:
        first_alarm: The reason of the episode's first, even if a person has cleared it.
        largest_motion: The episode's largest command on any motion axis, in the user's units.
    """

    @classmethod
    def like(cls, guard: Guard, on_alarm: Callback) -> "PauseAwareGuard":
        """The calibration of `guard`, for one more robot."""
        new = cls(guard.scorer, guard.threshold, on_alarm, space=guard.space, provenance=guard.provenance)
        new.rules = guard.rules
        new._original = guard
        return new

    _original: Guard

    def reset(self, task: str | None = None) -> None:
        super().reset(task)
        self._readings: list[Guard] = []
        self.first_alarm: str | None = None
        self.largest_motion = 0.0
        self._steps_closed = 0
        self._let_go_at: int | None = None

    def note_pause(self) -> None:
        """The next step may be the first of another attempt."""
        if not self.verdict.alarm:
            self._readings = [*self._readings[1 - MAX_READINGS :], self._new_reading()]
            self._let_go_at = None

    def resume(self) -> None:
        super().resume()
        self._readings = self._readings[-1:] or [self._new_reading()]
        self._readings[0].resume()
        self._let_go_at = None

    def judge(self, step: Step) -> Verdict:
        self._readings = self._readings or [self._new_reading()]
        last = self.verdict
        for reading in self._readings:
            reading.skip_to(last.step + 1)
            reading.judge(step)
        quiet = [reading for reading in self._readings if not reading.verdict.alarm]
        self._readings = quiet or self._readings[-1:]
        self.last_step = step
        verdict = self._readings[-1].verdict
        if verdict.alarm:
            verdict = verdict._replace(reason=last.reason or self._with_doubt(verdict.reason or ""))
        else:
            self._follow(step, verdict.step)
        self.verdict = verdict
        self.first_alarm = self.first_alarm or verdict.reason
        if verdict.alarm and not last.alarm and self.on_alarm:
            self.on_alarm(verdict)
        return verdict

    def _new_reading(self) -> Guard:
        reading = self._original.copy()
        reading.reset(self.task)
        return reading

    def _follow(self, step: Step, number: int) -> None:
        space = self.space or ActionSpace.assume(len(step.action))
        sizes = [abs(step.action[axis]) for axis in space.motion_axes]
        self.largest_motion = max([self.largest_motion, *sizes])
        is_closed = any(space.closed(step.action).values())
        if not is_closed and self._steps_closed >= SHORTEST_CARRY:
            self._let_go_at = number
        self._steps_closed = self._steps_closed + 1 if is_closed else 0

    def _with_doubt(self, reason: str) -> str:
        """No request says that the task is done, and a loop that runs on looks like one that fails."""
        if self._let_go_at is None or reason.startswith(FAULT):
            return reason
        return (
            f"{reason}; or the task is done, and the loop has run on since the gripper let go at step "
            f"{self._let_go_at}"
        )
