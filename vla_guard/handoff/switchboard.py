"""What passes between one robot's control loop and the operators' pages, and which page has control."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.actions import Array
from vla_guard.handoff.speeds import operator_speeds
from vla_guard.handoff.sticks import Sticks
from vla_guard.supervisor.control import ABORTED
from vla_guard.supervisor.operator import Command, Control, Request, Situation

SCORES_SHOWN = 400
# A page answers several times a second. After this many seconds of silence, nobody is behind it.
PRESENCE_LIFETIME = 5.0
# For this many seconds of the episode after an aborted one, another abort only pauses the arm.
SECOND_ABORT = 2.0

ANOTHER_PAGE = "Another page has control."

# RGB, shape (height, width, 3), or a function that returns it and is called only if a page is watching.
Picture = ArrayLike | Callable[[], ArrayLike | None] | None


class Switchboard:
    """An `Operator` whose commands come from pages. Any object can stand for a page.

    The control loop's thread calls `poll`, `show`, `begin` and `end`. The web server's calls the rest.

    Args:
        name: The robot's name on the page.
        speed: The command at full stick, as for `BrowserOperator`.
        turn: The command at full stick for a pose's roll, pitch and yaw.
        clock: Gives the time in seconds.

    Attributes:
        situation: The latest that the loop has shown.
        picture: The camera's latest image.
        owner: The page that has control.
        number: The episode's number, from 1.
        next_number: The number that the next episode gets.
        total: How many episodes there are, if that is known.
        policy_steps: How many steps the policy has taken and how many it has left, if there is a limit.
        is_over: Whether `end` was called in this episode.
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
        self.number, self.next_number = 0, 1
        self.total: int | None = None
        self.policy_steps: tuple[int, int] | None = None
        self.is_over = False
        self.can_steer = True
        self.motion_scale = 1.0
        self._speed, self._turn, self._clock = speed, turn, clock
        self._lock = threading.RLock()
        self._stepped_at = self._shown_at = clock()
        self._scores: deque[float] = deque(maxlen=SCORES_SHOWN)
        self._request: Request | None = None
        # The situation that the person was looking at when they made the request.
        self._requested_in: Situation | None = None
        self._is_seen_to = self._was_aborted = False
        self._no_abort_until = -math.inf
        self._give_to(None)

    def poll(self, situation: Situation) -> Command | None:
        """What the pages have asked for since the last step. An empty command says that someone is there."""
        with self._lock:
            self.show(situation)
            request, self._request = self._request, None
            if request is Request.HAND_BACK and not _is_same_pause(self._requested_in, situation):
                request = None
            now = self._clock()
            is_present = self._attendant is not None and now - self._attended_at < PRESENCE_LIFETIME
            if not (request or is_present):
                return None
            taking_over = request is Request.TAKE_OVER and situation.control is Control.PAUSED
            if self.owner is None or not (situation.control is Control.HUMAN or taking_over):
                return Command(request)
            motion = self._sticks.take(now) * self.speeds() * self.motion_scale
            grip = {name: "close" if closed else "open" for name, closed in self._grips.items()}
            return Command(request, motion, grip or None)

    def show(self, situation: Situation) -> None:
        """Put `situation` on the pages."""
        with self._lock:
            before = self.situation
            if before is None or situation.episode is not before.episode:
                self.begin()
                self._stepped_at = self._clock()
            else:
                self._note_change(before, situation)
            self._shown_at = self._clock()
            self.situation = situation._replace(image=None, layout=None)
            if situation.image is not None:
                # Copied, since a camera may reuse its buffer while the server still encodes it.
                self.picture = np.array(situation.image)
            if situation.control is Control.ABORTED:
                self._request = None
                self._give_to(None)

    def begin(self) -> None:
        """Turn to the next episode, which `show` does by itself."""
        with self._lock:
            # A loop may reset twice before it steps.
            if self.situation is None or self.situation.step or self.is_over:
                self.number = self.next_number
                self.next_number += 1
            if self._was_aborted:
                self._no_abort_until = self._clock() + SECOND_ABORT
            self.is_over = self._is_seen_to = self._was_aborted = False
            self._request = None
            self._scores.clear()
            self._give_to(None)

    def end(self, keep_calling: bool = False) -> None:
        """Take no more commands in this episode.

        Args:
            keep_calling: Whether a stopped arm goes on calling for help, since no person has seen to it.
        """
        with self._lock:
            self.is_over, self._is_seen_to = True, not keep_calling
            self._request = None
            self._give_to(None)

    def speeds(self) -> Array:
        """The commands at full stick, shape (motion axes,)."""
        assert self.situation is not None
        return operator_speeds(self.situation.space, self.situation.fastest, self._speed, self._turn)

    def scores(self) -> list[float]:
        """The episode's latest scores. A fault's is not finite."""
        with self._lock:
            return list(self._scores)

    def closed(self) -> dict[str, bool]:
        """For each gripper, whether it is closed or about to be."""
        with self._lock:
            return dict(self.situation.closed if self.situation else {}) | self._grips

    @property
    def attended(self) -> bool:
        """Whether a page has paused the arm or taken it over, and has not left."""
        return self._attendant is not None

    @property
    def needs_help(self) -> bool:
        """Whether the arm is held or stopped, and no person has seen to that."""
        situation = self.situation
        if situation is None or self.attended or self._is_seen_to or self._was_aborted:
            return False
        return situation.control in (Control.PAUSED, Control.ABORTED) and situation.ending != ABORTED

    @property
    def quiet(self) -> float:
        """Seconds since the robot's last step."""
        return self._clock() - self._stepped_at

    @property
    def seconds_left(self) -> float | None:
        """Until the episode is aborted because nobody answers, or None if nobody has to."""
        situation = self.situation
        if situation is None or situation.seconds_left is None or self.attended or self.is_over:
            return None
        return max(0.0, situation.seconds_left - (self._clock() - self._shown_at))

    def hear_from(self, page: object) -> None:
        """`page` is still open, and its link is sound."""
        if page == self._attendant:
            self._attended_at = self._clock()

    def receive(self, page: object, message: Mapping[str, Any], seen: Situation | None = None) -> str | None:
        """Take a page's command.

        Args:
            page: Who gives it.
            message: Has a `request`, a `grip` (the name of the gripper to open or close) or a `motion`.
            seen: What the page showed when the command was given. Left out, that is the latest.

        Returns:
            Why the command was not taken, or None if it was.

        Raises:
            ValueError: Or TypeError or KeyError, for a message that no page of ours would send.
        """
        with self._lock:
            situation = self.situation
            if not self.can_steer:
                return "This episode cannot be paused or steered from the page."
            has_ended = self.is_over or self._request is Request.ABORT
            if situation is None or situation.control is Control.ABORTED or has_ended:
                return "The episode is over."
            self.hear_from(page)
            if "request" in message:
                return self._ask(page, Request(message["request"]), seen or situation, situation)
            if page != self.owner:
                return "Take over first."
            if "grip" in message:
                self._grips[message["grip"]] = not self.closed()[message["grip"]]
            else:
                self._sticks.move(message["motion"], self._clock())
            return None

    def leave(self, page: object) -> None:
        """`page` is gone, or has turned to another robot. If it had control, the arm pauses."""
        with self._lock:
            if page == self.owner:
                self._request = Request.PAUSE
            if page == self._attendant:
                self._give_to(None)

    def _note_change(self, before: Situation, now: Situation) -> None:
        if now.step != before.step:
            self._stepped_at = self._clock()
        # A step that the policy had no part in renumbers the verdict, and scores nothing.
        is_new = (now.verdict.step, now.verdict.score) != (before.verdict.step, before.verdict.score)
        if is_new and now.verdict.step >= 0 and before.control is Control.AUTONOMOUS:
            self._scores.append(now.verdict.score)

    def _ask(self, page: object, request: Request, seen: Situation, now: Situation) -> str | None:
        if request is Request.RETRY:
            raise ValueError("A page cannot ask for a retry.")
        if request is not Request.PAUSE and self.owner not in (None, page):
            return ANOTHER_PAGE
        if request is Request.TAKE_OVER and page == self.owner:
            return None
        if request is Request.HAND_BACK:
            if not _is_same_pause(seen, now):
                return "The arm has paused since that picture. Read why, then press again."
            if now.control is Control.AUTONOMOUS:
                return "The policy has control already."
            if now.control is Control.RETRYING:
                return "The arm is backing off. Pause it first."
        refusal = None
        if request is Request.ABORT and self._clock() < self._no_abort_until:
            request, refusal = Request.PAUSE, "This is the next episode, so it is only paused."
        self._request, self._requested_in = request, seen
        self._was_aborted = request is Request.ABORT
        self._give_to(page if request is Request.TAKE_OVER else None)
        if request is Request.PAUSE:
            self._attendant = page
        return refusal

    def _give_to(self, page: object | None) -> None:
        self.owner = self._attendant = page
        self._attended_at = self._clock()
        self._sticks = Sticks(len(self.situation.space.motion_axes) if self.situation else 0)
        self._grips: dict[str, bool] = {}


def _is_same_pause(seen: Situation | None, now: Situation) -> bool:
    """A hand-back clears an alarm, so it holds only for the pause that the person was looking at."""
    return seen is not None and (seen.pauses, seen.verdict.alarm) == (now.pauses, now.verdict.alarm)
