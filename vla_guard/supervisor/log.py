"""An episode's record while it grows."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Signals, Step, Vector
from vla_guard.core.verdict import AlarmKind, Verdict
from vla_guard.episodes.record import Alarm, Episode, Outcome

# Who chose a step's action. While the arm is waiting, the action is its hold.
Driver = Literal["policy", "waiting", "operator", "retry"]

# About an hour at 30 steps a second. Past this, only the steps that a person steers are kept.
MAX_STEPS = 100_000
TOO_LONG = f"Steps past the first {MAX_STEPS:,} were not recorded, but for those that a person steered."


class Row(NamedTuple):
    """One executed step.

    Attributes:
        action: What went to the arm.
        driver: Who chose it.
        signals: What was measured before it.
        proposed: The policy's action, if it was asked.
        entropy: The policy's, in nats for each axis.
        score: The guard's, if it judged the step.
        frame: The camera's image, as JPEG.
    """

    action: Vector
    driver: Driver
    signals: Signals
    proposed: Vector | None = None
    entropy: Vector | None = None
    score: float | None = None
    frame: bytes | None = None


class EpisodeLog:
    """The steps and alarms of one episode so far.

    Args:
        task: The instruction.

    Attributes:
        scored: Whether to keep the guard's scores.
        had_operator: Whether to keep who had control, even if the policy always did.
        stopped: Whether the guard or a person ended the episode.
        interrupted: Whether the policy was out of control at any time.
        assisted: Whether a person steered or handed back.
        retried: Whether a retry backed the arm off.
        ending: As in `Episode`.
    """

    def __init__(self, task: str) -> None:
        self.task = task
        self.scored = self.had_operator = False
        self.stopped = self.interrupted = self.assisted = self.retried = False
        self.ending: str | None = None
        self.alarms: list[Alarm] = []
        self._alarm_kind: AlarmKind | None = None
        self._rows: list[Row] = []
        self._is_cut = False
        self._sizes: dict[str, int] = {}
        self._started = time.monotonic()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def alarm_is_on(self) -> bool:
        """Whether the latest verdict that was noted had an alarm."""
        return self._alarm_kind is not None

    def check(self, signals: Signals, action: Vector | None = None) -> None:
        """Raise `InputError` if these have other sizes than in the steps before."""
        sizes = {name: len(values) for name, values in signals.items()}
        if action is not None:
            sizes["action"] = len(action)
        for name, given in sizes.items():
            size = self._sizes.setdefault(name, given)
            if size != given:
                raise InputError(f"{name} must have shape ({size},), as before, not ({given},).")

    def note_verdict(self, verdict: Verdict, step: Step) -> None:
        """Record the alarm in the verdict on `step`, if it is new."""
        if verdict.kind and verdict.kind is not self._alarm_kind:
            alarm = Alarm(
                step=len(self),
                score=verdict.score,
                threshold=verdict.threshold,
                reason=verdict.reason or "",
                action=step.action,
                kind=verdict.kind,
                entropy=step.entropy,
                signals={name: values.tolist() for name, values in step.signals.items()},
            )
            self.alarms.append(alarm)
        self._alarm_kind = verdict.kind

    def clear_alarm(self) -> None:
        """After a hand-back, the next alarm is a new one."""
        self._alarm_kind = None

    def add(self, row: Row) -> None:
        self.check(row.signals, row.action)
        self.interrupted |= row.driver != "policy"
        self.assisted |= row.driver == "operator"
        self.retried |= row.driver == "retry"
        if len(self) < MAX_STEPS or row.driver == "operator":
            self._rows.append(row)
        else:
            self._is_cut = True

    def finish(self, success: bool | None, left_alone: bool | None, error: str | None) -> Episode:
        """The episode so far, with no name yet. The arguments are its fields of the same names."""
        rows, dof = self._rows, self._sizes.get("action", 0)
        actions = _stack([row.action for row in rows], dof)
        if error is None and not np.isfinite(actions).all():
            error = "An action that was executed is NaN or infinite."
        if error is None and self._is_cut and not self.assisted:
            # What is left would pass for a whole episode, and teach the wrong length.
            error = TOO_LONG
        episode = Episode(
            name="",
            task=self.task,
            outcome=self._outcome(error),
            success=None,
            actions=actions,
            alarms=list(self.alarms),
            error=error,
            ending=self.ending,
            seconds=round(time.monotonic() - self._started, 3),
            # None stays None, so that `settle_left_alone` sees that this recording was interfered with.
            left_alone=left_alone and not (self.stopped or self.interrupted),
        )
        if any(row.entropy for row in rows):
            episode.entropy = _stack([row.entropy for row in rows], dof)
        for signal in dict.fromkeys(signal for row in rows for signal in row.signals):
            episode.signals[signal] = _stack([row.signals.get(signal) for row in rows], self._sizes[signal])
        if self.scored:
            episode.scores = np.array([row.score for row in rows], dtype=np.float64)
        drivers = np.array([row.driver for row in rows], dtype=str)
        if self.had_operator:
            episode.proposed = _stack([row.proposed for row in rows], dof)
            episode.intervention = drivers != "policy"
            episode.waiting = drivers == "waiting"
        if self.retried:
            episode.retrying = drivers == "retry"
        if any(row.frame for row in rows):
            episode.frames = [row.frame or b"" for row in rows]
        return episode.labelled(False if error else success)

    def _outcome(self, error: str | None) -> Outcome:
        if error is not None:
            return Outcome.CRASHED
        if self.stopped:
            return Outcome.STOPPED
        if self.retried and not self.assisted:
            return Outcome.RETRIED
        return Outcome.ASSISTED if self.interrupted else Outcome.UNLABELLED


def _stack(rows: Sequence[ArrayLike | None], size: int) -> Array:
    """Shape (rows, size), with NaN for a row that is None."""
    table = np.full((len(rows), size), np.nan)
    for index, row in enumerate(rows):
        if row is not None:
            table[index] = row
    return table
