"""Who has control of the arm, and what each request of an operator does to that."""

from collections.abc import Callable

from vla_guard.supervisor.operator import Command, Control, Request

# Why an episode was cut short, as `Situation.ending` and the record have it.
ABORTED = "aborted"
NOBODY_ANSWERED = "nobody answered"
EARLIER_ALARM = "an alarm from before"
UNKNOWN_UNITS = "the actions are not as calibrated"

_NEEDS_A_PERSON = (Control.PAUSED, Control.HUMAN)


class ControlState:
    """One episode's state machine.

    Args:
        timeout: Seconds of silence, from an operator who is needed, after which the episode is aborted.
        clock: Gives the time in seconds.

    Attributes:
        control: Who moves the arm.
        ending: Why the episode was aborted, unless the guard alone stopped it.
    """

    def __init__(self, timeout: float, clock: Callable[[], float]) -> None:
        self.control = Control.AUTONOMOUS
        self.ending: str | None = None
        self._timeout, self._clock = timeout, clock
        self._heard_at = clock()
        self._taking_over = False

    @property
    def seconds_left(self) -> float | None:
        """Until a needed operator's silence aborts the episode, or None if nobody is needed."""
        return self._heard_at + self._timeout - self._clock() if self.control in _NEEDS_A_PERSON else None

    def pause(self) -> None:
        self.control = Control.PAUSED
        self._heard_at = self._clock()

    def abort(self, ending: str | None) -> None:
        if self.control is not Control.ABORTED:
            self.control, self.ending = Control.ABORTED, ending

    def follow(self, command: Command | None, may_retry: bool) -> None:
        """Do what an operator asks. None is silence, which aborts the episode in the end."""
        if self.control is Control.ABORTED:
            return
        if command is not None:
            self._heard_at = self._clock()
        request = (command and command.request) or (Request.TAKE_OVER if self._taking_over else None)
        # A moving arm pauses for a step first, or it would jump as the person takes it.
        self._taking_over = request == Request.TAKE_OVER and self.control not in _NEEDS_A_PERSON
        if request == Request.ABORT:
            self.abort((command and command.reason) or ABORTED)
        elif request == Request.PAUSE or self._taking_over:
            self.control = Control.PAUSED
        elif request == Request.TAKE_OVER:
            self.control = Control.HUMAN
        elif request == Request.RETRY and self.control is Control.PAUSED and may_retry:
            self.control = Control.RETRYING
        elif request == Request.HAND_BACK:
            self.control = Control.AUTONOMOUS
        if (self.seconds_left or 0) < 0:
            self.abort(NOBODY_ANSWERED)
