"""An operator that needs nobody present: it backs the arm off, and lets the policy try again."""

import logging
from collections.abc import Iterator

from vla_guard.core.errors import InputError
from vla_guard.handoff.retry_moves import RetryMoves
from vla_guard.handoff.retry_trail import NoRetry
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.operator import Command, Control, Display, Operator, Request, Situation

ON_ALARM = ("log", "stop", "retry", "handoff")
DEFAULT_RETRIES = 4
NO_RETRIES_LEFT = "no retries left"

logger = logging.getLogger(__name__)


class Retry:
    """At an alarm, takes the arm back along its own path, and gives the policy a fresh attempt.

    The arm must be measured at every step: by the space's `feedback` for targets, and by `position` for
    deltas. It stays within `margin` of where it has been, and is moved no faster than the policy moved it.
    A fault is never retried. One `Retry` follows one arm.

    Args:
        retries: The most retries in an episode.
        then: The operator who is needed when there is no retry, and who can pause one at any time. Without
            one, the episode ends there.
        wait: Whether the arm is then held for that operator. If not, they can only step in earlier.
        margin: How far the arm may be from its path, in the units of its measurement. It defaults to 0.05
            metres for deltas, and for targets to a tenth of the range that each axis has covered.
        empty_width: The gap at or below which the closed gripper certainly holds nothing, in the units of
            `gripper_width`, or else of the feedback. Without it, a retry never opens or closes a gripper.

    Attributes:
        retried: How many retries this episode has begun.
    """

    def __init__(
        self,
        retries: int = DEFAULT_RETRIES,
        *,
        then: Operator | None = None,
        wait: bool = True,
        margin: float | None = None,
        empty_width: float | None = None,
    ) -> None:
        self.retries = _check_retries(retries)
        self.then = then
        self.wait = wait
        self.margin = None if margin is None else positive("margin", margin)
        self.empty_width = None if empty_width is None else positive("empty_width", empty_width)
        self.retried = 0
        # No situation has this episode, so the first one begins another.
        self._episode = object()
        self._commands: Iterator[Command] | None = None
        self._command = Command()
        # Why this episode has no more retries, once that is so.
        self._stopped: str | None = None
        self._holds_for_person = False

    def poll(self, situation: Situation) -> Command | None:
        """The retry's next command, or that of the operator `then`.

        Args:
            situation: How things stand at this step.
        """
        self._follow_episode(situation)
        # A server also polls between two measurements, and more than once after one.
        is_measured = situation.measured_at == situation.step
        is_new_step = is_measured and self._moves.measured_at != situation.step
        if is_new_step:
            self._moves.measure(situation)

        theirs = self.then.poll(self._as_shown(situation)) if self.then else None
        if theirs and theirs.request is Request.RETRY:
            theirs = theirs._replace(request=None)
        if theirs and theirs.request:
            # A person who has stepped in may be within the arm's reach.
            self._stop("no retry, as a person has stepped in")
            self._holds_for_person = True
            return theirs

        if situation.control is Control.RETRYING and self._commands:
            return self._next_command() if is_new_step else self._command
        if situation.control is not Control.PAUSED:
            return theirs
        if self._will_retry(situation):
            return self._begin() if is_measured else None
        self._stop(self._refusal(situation))
        return theirs if self._holds_for_person else Command(Request.ABORT, reason=self._stopped)

    def show(self, situation: Situation) -> None:
        """Pass a change of control on to the operator `then`.

        Args:
            situation: How things stand after it.
        """
        self._follow_episode(situation)
        if isinstance(self.then, Display):
            self.then.show(self._as_shown(situation))

    def ends_pause(self, situation: Situation) -> bool:
        """Whether the next poll begins a retry or stops the episode, so that the arm waits for nobody.

        Args:
            situation: How things stand in the episode that was last polled.
        """
        return situation.control is Control.PAUSED and (
            self._will_retry(situation) or not self._holds_for_person
        )

    def _will_retry(self, situation: Situation) -> bool:
        return situation.control is Control.PAUSED and self._refusal(situation) is None

    def _follow_episode(self, situation: Situation) -> None:
        if situation.episode is self._episode:
            return
        self._moves = RetryMoves(situation, self.margin, self.empty_width)
        self._episode = situation.episode
        self._commands = self._stopped = None
        self._holds_for_person = self.then is not None and self.wait
        self.retried = 0

    def _refusal(self, situation: Situation) -> str | None:
        """Why the pause that the arm is in is not retried, if it is not."""
        verdict = situation.verdict
        if self._stopped:
            return self._stopped
        if self._commands or not verdict.alarm:
            return "no retry, as the arm was paused"
        if verdict.is_fault:
            return "no retry, as the alarm is a fault"
        if verdict.finished:
            return "no retry, as the task may be done"
        return NO_RETRIES_LEFT if self.retried == self.retries else None

    def _as_shown(self, situation: Situation) -> Situation:
        """A retry begins with a step's pause, which must not call the person."""
        if self._will_retry(situation):
            return situation._replace(control=Control.RETRYING, seconds_left=None)
        return situation

    def _begin(self) -> Command:
        self._commands = self._moves.commands()
        command = self._next_command()
        self.retried += command.request is Request.RETRY
        return command

    def _next_command(self) -> Command:
        assert self._commands is not None
        try:
            command = next(self._commands)
        except NoRetry as cause:
            self._stop(str(cause))
            if not self._holds_for_person:
                return Command(Request.ABORT, reason=self._stopped)
            logger.warning("The operator is needed: %s.", cause)
            return Command(Request.PAUSE)
        self._command = command
        if command.request is Request.HAND_BACK:
            self._commands = None
        return command

    def _stop(self, reason: str | None) -> None:
        self._commands, self._stopped = None, self._stopped or reason


def retries_for(on_alarm: str, retries: int | None) -> int:
    """The most retries in an episode under the options `--on-alarm` and `--retries`, which may be 0.

    Raises:
        InputError: If either is no valid value, or the two do not go together.
    """
    if on_alarm not in ON_ALARM:
        raise InputError(f"on_alarm is one of {', '.join(ON_ALARM)}, not {on_alarm!r}.")
    if retries is None:
        return DEFAULT_RETRIES if on_alarm == "retry" else 0
    if on_alarm not in ("retry", "handoff"):
        raise InputError(f"--retries needs --on-alarm retry or handoff, not {on_alarm}.")
    return _check_retries(retries)


def _check_retries(retries: int) -> int:
    if not isinstance(retries, int) or retries < 1:
        raise InputError(f"retries must be a whole number above 0, not {retries!r}.")
    return retries
