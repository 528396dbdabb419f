"""One page's websocket: updates go to it, and commands come back.

Only one update is on its way at a time, and the page acknowledges each. So nothing queues up on a slow
link, and the server knows what the person was looking at when they gave a command.
"""

import asyncio
import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from starlette.websockets import WebSocket, WebSocketDisconnect

from vla_guard.handoff import view
from vla_guard.handoff.switchboard import ANOTHER_PAGE
from vla_guard.handoff.view import Fleet, Json, Overview, RobotEntry
from vla_guard.handoff.web import MAX_PAGE_MESSAGE
from vla_guard.supervisor.operator import Situation

# The least seconds between two updates. They never cease, which is how a page tells that its link is sound.
REFRESH = 0.05
# A command is not taken if the person gave it on a picture that is more than this many seconds old.
OLDEST_PICTURE = 1.0
# Pixels on a picture's longest side. Each size takes about twice the bytes of the one before.
SIDES = (128, 192, 288, 432, 648)
THUMBNAIL_SIDE = 96
# Pictures grow while they add less than the first of these seconds to an update, and shrink past the second.
QUICK, SLOW = 0.1, 0.3
MAX_WAITING_COMMANDS = 16


class _Sent(NamedTuple):
    """When an update left, and the robot that it showed."""

    at: float
    robot: str | None = None
    situation: Situation | None = None


class PictureSize:
    """Chooses the largest pictures that a link carries without lagging."""

    def __init__(self) -> None:
        self._index = 0
        self._latency = math.inf

    @property
    def side(self) -> int:
        """The most pixels on the next picture's longest side."""
        return SIDES[self._index]

    def note(self, round_trip: float, had_picture: bool) -> None:
        """An update was acknowledged after `round_trip` seconds."""
        # Smaller pictures do not bring a far server any nearer, so only the time above the best counts.
        self._latency = min(self._latency, round_trip)
        delay = round_trip - self._latency
        if had_picture:
            change = 1 if delay < QUICK else -int(delay / SLOW)
            self._index = min(max(self._index + change, 0), len(SIDES) - 1)


class Link:
    """The object itself stands for the page at the robots' switchboards.

    Args:
        socket: Accepted already.
        fleet: The robots.
        clock: Gives the time in seconds.
    """

    def __init__(self, socket: WebSocket, fleet: Fleet, clock: Callable[[], float]) -> None:
        self._socket, self._fleet, self._clock = socket, fleet, clock
        self._is_closed = False
        # The robot that the page has asked for. The server never turns a page to another.
        self._open: str | None = None
        self._sent = self._seen = _Sent(-math.inf)
        self._acknowledged = asyncio.Event()
        self._parts: Json = {}
        self._size = PictureSize()
        self._picture: object = None
        self._pictured: tuple[str | None, int] = (None, 0)
        self._had_picture = False
        self._thumbnails: set[str] = set()
        self._commands: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Serve the page until it goes, or sends what no page of ours would."""
        showing = asyncio.create_task(self._show())
        try:
            with suppress(ValueError, TypeError, KeyError, RecursionError, OverflowError):
                async for text in self._socket.iter_text():
                    if self._is_closed or len(text) > MAX_PAGE_MESSAGE:
                        break
                    await self._receive(dict(json.loads(text)))
        finally:
            showing.cancel()
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self._turn_to(None)

    def _robot(self) -> RobotEntry | None:
        return None if self._open is None else self._fleet.overview().robots.get(self._open)

    def _turn_to(self, name: str | None) -> None:
        """Nobody steers an arm that they cannot see, so the robot that is left pauses."""
        if name != self._open and (left := self._robot()):
            left.board.leave(self)
            self._fleet.heed(left.board.name)
        self._open = name

    async def _receive(self, message: Json) -> None:
        if "seen" in message:
            self._size.note(self._clock() - self._sent.at, self._had_picture)
            self._seen = self._sent
            self._acknowledged.set()
            if robot := self._robot():
                robot.board.hear_from(self)
        elif "open" in message:
            self._turn_to(str(message["open"]))
        elif "motion" in message:
            # A page repeats this many times a second, so it gets an answer only if a move was lost.
            if (refusal := self._steer(message)) and any(message["motion"]):
                await self._send({"refusal": refusal})
        elif "request" in message or "grip" in message:
            await self._send({"refusal": self._steer(message)})
        elif len(self._commands) >= MAX_WAITING_COMMANDS:
            await self._send({"refusal": "Earlier commands are still waiting for the robot."})
        else:
            # In the background, since these wait for the disk, and for a policy that may be slow to answer.
            command = asyncio.create_task(self._choose_or_mark(message, self._seen))
            self._commands.add(command)
            command.add_done_callback(self._commands.discard)

    def _why_stale(self, seen: _Sent, robot: RobotEntry, request: str | None = None) -> str | None:
        """A command holds only for the robot and the episode that the person was looking at.

        Stopping an arm is never too late.
        """
        now = robot.board.situation
        if seen.robot != self._open or seen.situation is None or now is None:
            return "The page was still turning to this robot."
        if seen.situation.episode is not now.episode and request != "pause":
            return "Another episode has begun."
        if self._clock() - seen.at > OLDEST_PICTURE and request not in ("pause", "abort"):
            return "The link is slow, and the picture was over a second old."
        return None

    def _steer(self, message: Json) -> str | None:
        robot = self._robot()
        if robot is None or robot.is_idle:
            return "The robot has no episode under way."
        if refusal := self._why_stale(self._seen, robot, message.get("request")):
            return refusal
        refusal = robot.board.receive(self, message, self._seen.situation)
        if "request" in message:
            self._fleet.heed(robot.board.name)
        return refusal

    async def _choose_or_mark(self, message: Json, seen: _Sent) -> None:
        robot, success = self._robot(), message.get("success")
        if "mark" in message:
            refusal = await self._fleet.mark(str(message["mark"]), None if success is None else bool(success))
        elif robot is None or not robot.choices.get(choice := str(message.get("choice"))):
            refusal = "That cannot be done now."
        elif robot.board.owner not in (None, self):
            refusal = ANOTHER_PAGE
        else:
            refusal = self._why_stale(seen, robot) or await self._fleet.choose(robot.board.name, choice)
        await self._send({"refusal": refusal})

    async def _show(self) -> None:
        while not self._is_closed:
            self._acknowledged.clear()
            await self._send({"update": await self._update()})
            await asyncio.gather(asyncio.sleep(REFRESH), self._acknowledged.wait())

    async def _send(self, message: Json) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_json(message)

    async def _update(self) -> Json:
        """The parts of the page that have changed since the last update."""
        overview, name = self._fleet.overview(), self._open
        # Each is read once, so that what is noted as sent is what the page gets.
        situations = {key: now for key, robot in overview.robots.items() if (now := robot.board.situation)}
        parts: Json = {
            "robots": [view.summary_json(overview.robots[key], now, self) for key, now in situations.items()],
            "attempts": [view.attempt_json(attempt) for attempt in overview.attempts],
            "is_served": overview.is_served,
            "notice": overview.notice,
            "farewell": overview.farewell,
            "open": None,
        }
        picture: Json = {}
        if name in situations:
            parts |= view.details_json(overview.robots[name], situations[name])
            picture = await self._new_picture(overview.robots[name])
        changed = {key: part for key, part in parts.items() if (key, part) not in self._parts.items()}
        update = changed | picture | await self._new_thumbnail(overview)
        self._parts, self._had_picture = parts, bool(picture)
        self._sent = _Sent(self._clock(), name, situations.get(name) if name is not None else None)
        return update

    async def _new_picture(self, robot: RobotEntry) -> Json:
        picture, side = robot.board.picture, self._size.side
        name, sent_side = self._pictured
        if picture is self._picture and name == robot.board.name and side <= sent_side:
            return {}
        self._picture, self._pictured = picture, (robot.board.name, side)
        return {"picture": await asyncio.to_thread(view.encode_picture, picture, side)}

    async def _new_thumbnail(self, overview: Overview) -> Json:
        """One at a time, so that a long list holds up no live picture."""
        self._thumbnails &= {attempt.name for attempt in overview.attempts}
        for attempt in overview.attempts:
            if attempt.name not in self._thumbnails:
                self._thumbnails.add(attempt.name)
                picture = await asyncio.to_thread(view.encode_picture, attempt.picture, THUMBNAIL_SIDE)
                return {"thumbnail": {"attempt": attempt.name, "picture": picture}}
        return {}
