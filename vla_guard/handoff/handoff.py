"""Handing the arm to an operator, in a control loop of your own."""

import time
from collections.abc import Callable
from typing import Any

from vla_guard.core.actions import Array
from vla_guard.core.layout import Layout
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.guard import Guard
from vla_guard.handoff.notify import Notifier, as_notifier
from vla_guard.supervisor import Control, Operator, Recorder, Supervisor
from vla_guard.supervisor.control import EARLIER_ALARM
from vla_guard.supervisor.supervisor import DEFAULT_TIMEOUT


class Handoff(Supervisor):
    """Pauses the arm at an alarm, and lets an operator steer. Call `reset` and then `step`.

    The guard's callback runs in a thread of its own, so that it cannot delay the hold.

    Args:
        guard: Judges every action of the policy.
        operator: Polled at every step: a `BrowserOperator`, a `Retry`, or your own.
        timeout: Seconds of silence, from an operator who is needed, after which the episode is aborted.
        space: What the actions mean, and so what holds the arm still. It is needed unless the guard or
            the recorder has one.
        recorder: Gets every step, and who chose it. Its `end` gives an episode's outcome.
        notify: A `Notifier`, or its URL. It is told of each alarm that is not retried.
        clock: Gives the time in seconds.
    """

    def __init__(
        self,
        guard: Guard,
        operator: Operator,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        space: SpaceLike | None = None,
        recorder: Recorder | None = None,
        notify: Notifier | str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        guard.declare_space(as_space(space))
        if recorder:
            recorder.share_declarations(guard)
        super().__init__(guard, operator, timeout, notify=as_notifier(notify), clock=clock)
        self._recorder = recorder
        if recorder:
            recorder.record_for(self)
        if guard.verdict.alarm:
            # Only a reset clears an alarm, and nothing is known of what holds the arm.
            self.abort(EARLIER_ALARM)

    def poll(self, image: Array | None = None, layout: Layout | None = None, **signals: Any) -> Control:
        if self._recorder:
            self._recorder.check_started()
        return super().poll(image, layout, **signals)
