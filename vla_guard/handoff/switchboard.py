"""What passes between one robot's control loop and the operators' pages, and which page has control."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.core.verdict import Verdict
from vla_guard.handoff.speeds import operator_speeds
from vla_guard.handoff.sticks import Sticks
from vla_guard.supervisor.operator import Command, Control, Request, Situation

SCORES_SHOWN, ENDINGS_SHOWN = 400, 8
# A page answers several times a second. After this many seconds, nobody is behind it.
PRESENCE_LIFETIME = 5.0
# For this many seconds of the episode after an aborted one, another abort only pauses the arm.
SECOND_ABORT = 2.0

# RGB, shape (height, width, 3), or a function that returns it and is called only if a page is watching.
Picture = ArrayLike | Callable[[], ArrayLike | None] | None


class Ending(NamedTuple):
    """How an episode ended, such as "success" or "nobody answered"."""

    number: int
    how: str
    steps: int


class Switchboard:
    """An `Operator` whose commands come from pages. A page is any object that names it.

    The loop's thread calls `poll`, `show` and `end`, and the web server's thread the rest.

    Args:
        name: The robot's, on the page.
        speed: As for `BrowserOperator`.
        turn: Likewise.
        clock: Gives the time in seconds.

    Attributes:
        situation: The latest.
        picture: The camera's latest.
        owner: The page that has control.
        number: Of the episode, from 1.
        next_number: Of the episode after it.
        total: How many episodes there are, if that is known.
        steps_left: Of the policy's, if there is a limit.
        ending: How the episode ended, or None while it runs.
        endings: Those of the latest episodes, the oldest first.
        can_steer: False where an alarm only stops the arm, or is only recorded.
        motion_scale: The share of the full speed at which the person moves the arm.
    """

    owner: object | None
    # The page that has paused the arm or taken it over.
    _attendant: object | None

    def __init__(
        self,
        name: str = "",
        speed: float | None = None,
        turn: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = name
        self.situation: Situation | None = None
        self.picture: Picture = None
        self._stepped_at = self._shown_at = clock()
        self.number, self.next_number = 0, 1
        self.total: int | None = None
        self.steps_left: int | None = None
        self.ending: str | None = None
        self.endings: deque[Ending] = deque(maxlen=ENDINGS_SHOWN)
        self.can_steer = True
        self.motion_scale = 1.0
        self._speed, self._turn, self._clock = speed, turn, clock
        self._lock = threading.RLock()
        self._scores: deque[float | None] = deque(maxlen=SCORES_SHOWN)
        self._scored: Verdict | None = None
        self._request: Request | None = None
        self._aborted = False
        self._no_abort_until = -math.inf
        self._give_to(None)

    def poll(self, situation: Situation) -> Command | None:
        """What the pages have asked for since the last step. An empty command says that someone is there."""
        with self._lock:
            self.show(situation)
            request, self._request = self._request, None
            now = self._clock()
            attended = self._attendant is not None and now - self._attended_at < PRESENCE_LIFETIME
            taking_over = request is Request.TAKE_OVER and situation.control is Control.PAUSED
            if self.owner is None or not (situation.control is Control.HUMAN or taking_over):
                return Command(request) if request or attended else None
            motion = self._sticks.take(now) * self.speeds() * self.motion_scale
            grip = {name: "close" if closed else "open" for name, closed in self._grips.items()}
            return Command(request, motion, grip or None) if request or attended else None

    def show(self, situation: Situation) -> None:
        """Put `situation` on the pages."""
        with self._lock:
            before = self.situation
            if before is None or situation.episode is not before.episode:
                self.begin()
                before = None
            verdict = situation.verdict
            # A step that the policy had no part in renumbers the verdict, and scores nothing.
            is_new = self._scored is None or (verdict.step, verdict.score) != self._scored[:2]
            was_scored = before is not None and before.control is Control.AUTONOMOUS
            if verdict.step >= 0 and is_new and was_scored:
                self._scores.append(verdict.score if math.isfinite(verdict.score) else None)
            self._scored = verdict
            if before is None or situation.step != before.step:
                self._stepped_at = self._clock()
            self._shown_at = self._clock()
            self.situation = situation._replace(image=None, layout=None)
            if situation.image is not None:
                # Copied, since a camera may reuse its buffer while the server still encodes it.
                self.picture = np.array(situation.image)
            if situation.ending and self.ending is None:
                self.end(situation.ending)

    def begin(self) -> None:
        """Turn to the next episode, which `show` does by itself."""
        with self._lock:
            if self.situation and self.situation.step and self.ending is None:
                self.end("ended")
            if self.situation is None or self.ending is not None:
                self.number = self.next_number
                self.next_number += 1
            if self._aborted:
                self._no_abort_until = self._clock() + SECOND_ABORT
            self.ending = self._request = self._scored = None
            self._aborted = False
            self._scores.clear()
            self._give_to(None)

    def end(self, how: str) -> None:
        """Say how the episode ended. A second call puts the first right."""
        with self._lock:
            if self.ending is not None:
                self.endings.pop()
            self.ending = how
            self.endings.append(Ending(self.number, how, self.situation.step if self.situation else 0))
            self._request = None
            self._give_to(None)

    def stop_calling(self) -> None:
        """The episode that ended needs nobody any more."""
        with self._lock:
            if self.situation:
                verdict = self.situation.verdict._replace(alarm=False, reason=None)
                self.situation = self.situation._replace(control=Control.AUTONOMOUS, verdict=verdict)

    def speeds(self) -> Array:
        """The commands at full stick, shape (motion axes,)."""
        assert self.situation is not None
        return operator_speeds(self.situation.space, self.situation.fastest, self._speed, self._turn)

    def scores(self) -> list[float | None]:
        """The episode's latest scores, with None for a fault."""
        with self._lock:
            return list(self._scores)

    def closed(self) -> dict[str, bool]:
        """For each gripper, whether it is closed or about to be."""
        with self._lock:
            return (self.situation.closed if self.situation else {}) | self._grips

    @property
    def attended(self) -> bool:
        """Whether a page has paused the arm or taken it over, and has not left."""
        return self._attendant is not None

    @property
    def quiet(self) -> float:
        """Seconds since the robot's last step."""
        return self._clock() - self._stepped_at

    @property
    def seconds_left(self) -> float | None:
        """Until the episode is aborted because nobody answers, or None if nobody has to."""
        situation = self.situation
        if situation is None or situation.seconds_left is None or self.attended or self.ending:
            return None
        return max(0.0, situation.seconds_left - (self._clock() - self._shown_at))

    def hear_from(self, page: object) -> None:
        """`page` is still open, and its link is sound."""
        if page == self._attendant:
            self._attended_at = self._clock()

    def receive(self, page: object, message: dict[str, Any]) -> None:
        """Take a page's `request`, `grip` (the gripper to open or close) or `motion`.

        Raises:
            ValueError: Or TypeError, for a message that no page of ours would send.
        """
        with self._lock:
            if not (self.situation and self.can_steer) or self.ending or self._request is Request.ABORT:
                return
            self.hear_from(page)
            if "request" in message:
                self._ask(page, Request(message["request"]), self.situation.control)
            elif page == self.owner and "grip" in message:
                self._grips[message["grip"]] = not self.closed()[message["grip"]]
            elif page == self.owner and "motion" in message:
                self._sticks.move(message["motion"], self._clock())

    def leave(self, page: object) -> None:
        """`page` is gone, or has turned to another robot. If it had control, the arm pauses."""
        with self._lock:
            if page == self.owner and self._request is not Request.ABORT:
                self._request = Request.PAUSE
            if page == self._attendant:
                self._give_to(None)

    def _ask(self, page: object, request: Request, control: Control) -> None:
        if request is not Request.PAUSE and self.owner not in (None, page):
            return
        # Sent while the policy drives, it could only dismiss an alarm that the operator has not seen yet.
        if request is Request.HAND_BACK and control is Control.AUTONOMOUS:
            return
        if request is Request.TAKE_OVER and page == self.owner:
            return
        if request is Request.ABORT and self._clock() < self._no_abort_until:
            request = Request.PAUSE
        self._request = request
        self._aborted = request is Request.ABORT
        self._give_to(page if request is Request.TAKE_OVER else None)
        if request is Request.PAUSE:
            self._attendant = page

    def _give_to(self, page: object | None) -> None:
        self.owner = self._attendant = page
        self._attended_at = self._clock()
        self._sticks = Sticks(len(self.situation.space.motion_axes) if self.situation else 0)
        self._grips: dict[str, bool] = {}
