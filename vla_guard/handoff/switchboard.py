"""What passes between the control loop and the operators' pages, and which page has control."""

import threading
import time
from collections import deque
from typing import Any

import numpy as np

from vla_guard.handoff.operator import Command, Control, Request, Situation

# A page repeats its motion every 50 ms, so after this long the link has stalled and the arm must stop.
MOTION_LIFETIME = 0.3
HISTORY = 400


class Switchboard:
    """The loop's thread calls `poll`, and the server's thread the rest. A page is any object naming it."""

    def __init__(self) -> None:
        self.situation: Situation | None = None
        self.owner: object | None = None
        self._lock = threading.Lock()
        self._history: deque[float | None] = deque(maxlen=HISTORY)
        self._request: Request | None = None
        self._grip: str | None = None
        self._motion, self._moved_at = [0.0], -np.inf

    def poll(self, situation: Situation) -> Command | None:
        with self._lock:
            before, verdict = self.situation, situation.verdict
            if before and situation.step < before.step:
                self._history.clear()
                self.owner = self._request = None
            if verdict.step >= 0 and (before is None or verdict is not before.verdict):
                self._history.append(verdict.as_json()["score"])
            # Copied, since a camera may reuse its buffer while the server still encodes it.
            self.situation = situation._replace(
                image=None if situation.image is None else np.array(situation.image)
            )
            moving = any(self._motion) and time.monotonic() - self._moved_at < MOTION_LIFETIME
            command = Command(self._request, self._motion if moving else None, self._grip)
            self._request = self._grip = None
        return None if command == Command() else command

    def history(self) -> list[float | None]:
        with self._lock:
            return list(self._history)

    def receive(self, page: object, message: dict[str, Any]) -> None:
        """Raises ValueError or TypeError for a message that no page of ours would send."""
        with self._lock:
            if self.owner not in (None, page) or not self.situation or self._request is Request.ABORT:
                return
            if "request" in message:
                self._ask(page, Request(message["request"]), self.situation.control)
            elif self.owner is page and "grip" in message:
                self._grip = "close" if message["grip"] == "close" else "open"
            elif self.owner is page and "motion" in message:
                motion = np.array(message["motion"], dtype=float).reshape(6)
                self._motion, self._moved_at = motion.tolist(), time.monotonic()

    def leave(self, page: object) -> None:
        with self._lock:
            if self.owner is page and self._request is not Request.ABORT:
                self._ask(page, Request.PAUSE, Control.HUMAN)

    def _ask(self, page: object, request: Request, control: Control) -> None:
        # Sent while the policy drives, it could only dismiss an alarm that the operator has not seen yet.
        if request is Request.HAND_BACK and control is Control.AUTONOMOUS:
            return
        self._request, self._grip, self._moved_at = request, None, -np.inf
        self.owner = page if request is Request.TAKE_OVER else None
