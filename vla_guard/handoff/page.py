"""The operator's page, for one robot or for many: its routes, and its live link."""

import asyncio
import json
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from vla_guard.handoff import view
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.handoff.web import MAX_PAGE_MESSAGE, has_token

STATIC = Path(__file__).parent / "static"
SCRIPTS = ("link.js", "alarm.js", "controls.js", "display.js", "operator.js")
# Seconds between two updates. They never cease, which is how a page tells that its link is sound.
REFRESH = 0.05
# So many updates may be on their way. On a slow link, frames are then dropped rather than queued.
UPDATES_IN_FLIGHT = 6
# A command is dropped if the person gave it on a picture that is more than this many seconds old.
OLDEST_PICTURE = 1.0
MAX_WAITING_MESSAGES = 16
# A page numbers its tries to connect. Padded to this many digits, the numbers sort as text.
ATTEMPT_DIGITS = 12
POLICY_VIOLATION = 1008
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Fleet(Protocol):
    """The robots on a page."""

    def boards(self) -> dict[str, Switchboard]:
        """Each robot's switchboard, under a key that stays the same."""

    def describe(self, key: str | None) -> dict[str, Any]:
        """What else the page should know, with the robot `key` open."""

    async def attend(self, key: str, page: object, message: dict[str, Any]) -> None:
        """Act on a page's message, which the robot's switchboard has had already."""


class OperatorPage:
    """Serves the page at `path`, to whoever has its token.

    Attributes:
        token: Belongs in the address, as `?token=`.
        routes: For a Starlette application.
        opened: Set while at least one page is connected.
    """

    def __init__(self, fleet: Fleet, path: str = "/", token: str | None = None) -> None:
        self.token = token or secrets.token_urlsafe(24)
        self.opened = threading.Event()
        self.routes: list[BaseRoute] = [Route(path, self._page), WebSocketRoute("/live", self._live)]
        self._fleet = fleet
        self._links: set[_Link] = set()

    async def _page(self, request: Request) -> Response:
        if not has_token(request, self.token):
            return PlainTextResponse("Open the whole address that vla-guard printed, with its token.", 403)
        script = "\n".join(map(_read, SCRIPTS))
        html = f"{_read('operator.html')}<style>{_read('operator.css')}</style><script>{script}</script>"
        return HTMLResponse(html, headers=_HEADERS)

    async def _live(self, socket: WebSocket) -> None:
        # Compared with Host rather than with our port, which an SSH tunnel may change.
        same_origin = socket.headers.get("origin") == f"http://{socket.headers.get('host')}"
        if not (same_origin and has_token(socket, self.token)):
            await socket.close(POLICY_VIOLATION)
            return
        await socket.accept()
        link = _Link(socket, self._fleet)
        # A page that has reconnected gives up its stalled link, which may take seconds more to close.
        # Its tries can arrive in any order.
        self._links.add(link)
        same_tab = [other for other in self._links if link.tab and other.tab == link.tab]
        for stalled in sorted(same_tab, key=lambda other: other.attempt)[:-1]:
            stalled.close()
        self.opened.set()
        try:
            await link.run()
        finally:
            self._links.discard(link)
            if not self._links:
                self.opened.clear()


class _Link:
    """One page's websocket. The object itself names the page to the switchboards."""

    def __init__(self, socket: WebSocket, fleet: Fleet) -> None:
        self.tab = socket.query_params.get("tab")
        self.attempt = socket.query_params.get("attempt", "").zfill(ATTEMPT_DIGITS)
        self._socket, self._fleet = socket, fleet
        self._key: str | None = None
        self._closed = False
        self._sent = self._seen = 0
        self._sent_at: deque[tuple[int, float]] = deque(maxlen=UPDATES_IN_FLIGHT + 1)
        self._picture: object = None
        self._pictured: str | None = None
        self._telling: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        showing = asyncio.create_task(self._show())
        try:
            with suppress(ValueError, TypeError, KeyError, RecursionError, OverflowError):
                async for text in self._socket.iter_text():
                    if self._closed or len(text) > MAX_PAGE_MESSAGE:
                        break
                    self._receive(dict(json.loads(text)))
        finally:
            showing.cancel()
            self.close()

    def close(self) -> None:
        self._closed = True
        self._open(None)

    def _open(self, key: str | None) -> None:
        """Turn to another robot. Nobody steers an arm that they cannot see."""
        left, self._key = self._key, key
        board = self._fleet.boards().get(left or "")
        if left and board:
            board.leave(self)
            self._tell_fleet(left, {})

    def _receive(self, message: dict[str, Any]) -> None:
        seen = message.pop("seen")
        self._seen = max(self._seen, min(seen, self._sent))
        if message.get("open", self._key) != self._key:
            self._open(str(message["open"]))
        board = self._fleet.boards().get(self._key or "")
        if board is None or self._key is None:
            return
        board.hear_from(self)
        if (message.get("robot"), message.get("episode")) != (self._key, board.number):
            return
        age = time.monotonic() - dict(self._sent_at).get(seen, -OLDEST_PICTURE)
        if age < OLDEST_PICTURE or message.get("request") in ("pause", "abort"):
            board.receive(self, message)
            if not message.keys() & {"motion", "grip"}:
                self._tell_fleet(self._key, message)

    def _tell_fleet(self, key: str, message: dict[str, Any]) -> None:
        """In the background: a robot whose policy is slow to answer must not stall the link."""
        if len(self._telling) < MAX_WAITING_MESSAGES:
            task = asyncio.create_task(self._fleet.attend(key, self, message))
            self._telling.add(task)
            task.add_done_callback(self._telling.discard)

    async def _show(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while not self._closed:
                if self._sent - self._seen < UPDATES_IN_FLIGHT:
                    update = await self._update()
                    self._sent += 1
                    self._sent_at.append((self._sent, time.monotonic()))
                    await self._socket.send_json(update | {"number": self._sent})
                await asyncio.sleep(REFRESH)

    async def _update(self) -> dict[str, Any]:
        boards = {key: board for key, board in self._fleet.boards().items() if board.situation}
        robots = [view.summary(board, self) | {"key": key} for key, board in boards.items()]
        robots.sort(key=lambda robot: not robot["needs_help"])
        if self._key not in boards:
            self._open(robots[0]["key"] if robots else None)
        key = self._key
        update = {"robots": robots, "robot": None} | self._fleet.describe(key)
        if key not in boards or key is None:
            return update
        board = boards[key]
        (robot,) = (robot for robot in robots if robot["key"] == key)
        update["robot"] = robot | view.details(board)
        if self._pictured != key or board.picture is not self._picture:
            self._pictured, self._picture = key, board.picture
            update["image"] = await asyncio.to_thread(view.encode_picture, board.picture)
        return update


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")
