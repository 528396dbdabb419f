"""An episode while it is being recorded, whoever drives it."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Signals, Step, Vector
from vla_guard.core.verdict import FAULT, Verdict
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.episodes.record import Alarm, Episode, Outcome

# Whose action a row is. While the arm waits, it is the action space's hold.
Driver = Literal["policy", "waiting", "operator"]


class _Row(NamedTuple):
    action: Vector
    driver: Driver
    proposed: Vector | None
    entropy: Vector | None
    signals: Signals
    score: float | None
    frame: bytes | None


class EpisodeLog:
    """Each step is `observe`, `propose` if the policy was asked, and `execute`. Then comes `finish`.

    Args:
        task: The instruction.
        scored: Whether to keep the guard's scores.
        handoff: Whether to keep who had control, even if the policy always did.
        left_alone: As in `Episode`.

    Attributes:
        stopped: Whether the guard or a person ended the episode.
        assisted: Whether the policy was out of control at any time.
        ending: As in `Episode`.
        alarm_is_on: Whether the latest verdict had an alarm.
        proposal: The policy's action, from `propose` until `execute`.
        signals: What has been measured since the last `execute`.
    """

    def __init__(
        self, task: str, *, scored: bool = False, handoff: bool = False, left_alone: bool | None = None
    ) -> None:
        self.task = task
        self.scored = scored
        self.handoff = handoff
        self.left_alone = left_alone
        self.stopped = False
        self.assisted = False
        self.ending: str | None = None
        self.alarms: list[Alarm] = []
        self.proposal: Step | None = None
        self._score: float | None = None
        self._rows: list[_Row] = []
        self.signals: Signals = {}
        self._frame: bytes | None = None
        self._sizes: dict[str, int] = {}
        self.alarm_is_on = False
        self._started = time.monotonic()

    def __len__(self) -> int:
        return len(self._rows)

    def observe(self, signals: Signals, image: ArrayLike | None = None) -> None:
        """Keep what was measured before the next action. `image` is RGB, shape (height, width, 3)."""
        self._check_sizes({name: len(values) for name, values in signals.items()})
        self.signals = self.signals | signals
        if image is not None:
            self._frame = to_jpeg(image)

    def check(self, step: Step) -> None:
        """Raise `InputError` if `step` has other shapes than the steps before."""
        sizes = {name: len(values) for name, values in step.signals.items()}
        self._check_sizes({"action": len(step.action), **sizes})

    def propose(self, step: Step, verdict: Verdict | None = None) -> None:
        """Keep the policy's action and the verdict on it. Whether it is executed is not known yet."""
        self.check(step)
        self.observe(step.signals)
        if step.entropy is None and self.proposal:
            # A model wrapped by the recorder alone gave the entropies, and the guard saw only the action.
            step = step._replace(entropy=self.proposal.entropy)
        self.proposal = step
        self._score = verdict.score if verdict else None
        if verdict:
            self.note_verdict(verdict, step.action)
        elif step.fault and not self.alarms:
            self.alarms.append(Alarm(len(self), np.inf, np.inf, f"{FAULT} {step.fault}", step.action))

    def note_verdict(self, verdict: Verdict, action: Vector) -> None:
        """Record an alarm that is new."""
        if verdict.alarm and not self.alarm_is_on:
            reason = verdict.reason or ""
            self.alarms.append(Alarm(len(self), verdict.score, verdict.threshold, reason, action))
        self.alarm_is_on = verdict.alarm

    def execute(self, action: ArrayLike, driver: Driver = "policy") -> None:
        """Add a row for `action`, shape (dof,), which goes to the arm."""
        commands = np.asarray(action, dtype=np.float64).tolist()
        self._check_sizes({"action": len(commands)})
        proposed = self.proposal.action if self.proposal else None
        entropy = self.proposal.entropy if self.proposal else None
        self._rows.append(_Row(commands, driver, proposed, entropy, self.signals, self._score, self._frame))
        self.assisted |= driver != "policy"
        self.proposal = self._score = self._frame = None
        self.signals = {}

    def stop(self, ending: str | None = None) -> None:
        """The episode ends here, and the action proposed last is not executed."""
        self.stopped = True
        self.ending = self.ending or ending
        self.proposal = None

    def take_back(self, step: int) -> None:
        """Forget the rows from `step` on, which turn out not to have been executed."""
        del self._rows[step:]

    def finish(self, name: str | int, success: bool, error: str | None = None) -> Episode:
        """The episode so far. `error` says what crashed it, if anything did."""
        rows, dof = self._rows, self._sizes.get("action", 0)
        actions = _stack([row.action for row in rows], dof)
        if error is None and not np.isfinite(actions).all():
            error = "An action that was executed is NaN or infinite."
        episode = Episode(
            name=name,
            task=self.task,
            outcome=self._outcome(success, error),
            success=success and error is None and not self.stopped,
            actions=actions,
            alarms=list(self.alarms),
            error=error,
            ending=self.ending,
            seconds=round(time.monotonic() - self._started, 3),
            # None stays None, so that `settle_left_alone` sees that this recording was interfered with.
            left_alone=self.left_alone and not (self.stopped or self.assisted),
        )
        if any(row.entropy for row in rows):
            episode.entropy = _stack([row.entropy for row in rows], dof)
        for signal in dict.fromkeys(signal for row in rows for signal in row.signals):
            episode.signals[signal] = _stack([row.signals.get(signal) for row in rows], self._sizes[signal])
        if self.scored:
            episode.scores = np.array([row.score for row in rows], dtype=np.float64)
        if self.handoff:
            episode.proposed = _stack([row.proposed for row in rows], dof)
            episode.intervention = np.array([row.driver != "policy" for row in rows], dtype=bool)
            episode.waiting = np.array([row.driver == "waiting" for row in rows], dtype=bool)
        if any(row.frame for row in rows):
            episode.frames = [row.frame or b"" for row in rows]
        return episode

    def _outcome(self, success: bool, error: str | None) -> Outcome:
        if error is not None:
            return Outcome.CRASHED
        if self.stopped:
            return Outcome.STOPPED
        if self.assisted:
            return Outcome.ASSISTED
        return Outcome.SUCCESS if success else Outcome.FAILURE

    def _check_sizes(self, sizes: dict[str, int]) -> None:
        for name, size in sizes.items():
            if self._sizes.setdefault(name, size) != size:
                raise InputError(f"{name} must have shape ({self._sizes[name]},), as before, not ({size},).")


def _stack(rows: Sequence[ArrayLike | None], size: int) -> Array:
    """Shape (rows, size), with NaN for a row that is None."""
    table = np.full((len(rows), size), np.nan)
    for index, row in enumerate(rows):
        if row is not None:
            table[index] = row
    return table
