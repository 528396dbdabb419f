"""An operator at a page in the browser, served on loopback from a background thread."""

import asyncio
import base64
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from vla_guard.core.actions import axis_names
from vla_guard.core.space import LIBERO
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.handoff.operator import Command, Situation
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.handoff.web import has_token, listen, server_for

STATIC = Path(__file__).parent / "static"
REFRESH = 0.04
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class BrowserOperator:
    """Open `url` to watch and to drive a 7-axis arm. `speed` and `turn` are the commands at full stick.

    Their defaults suit LIBERO, where 1 is 5 cm. For an arm commanded in metres, pass about 0.005 and 0.02.
    """

    def __init__(self, port: int = 0, speed: float | None = None, turn: float | None = None) -> None:
        self._switchboard, self._token = Switchboard(), secrets.token_urlsafe(24)
        self._speed, self._turn = speed, turn
        self.opened = threading.Event()
        listener = listen("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={self._token}"
        self._server = server_for(
            Starlette(routes=[Route("/", self._page), WebSocketRoute("/live", self._live)])
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def poll(self, situation: Situation) -> Command | None:
        command = self._switchboard.poll(situation)
        if command is None or command.motion is None:
            return command
        speeds = np.array(situation.space.speeds or LIBERO.speeds)
        speeds[:3] = self._speed or speeds[:3]
        speeds[3:] = self._turn or speeds[3:]
        return command._replace(motion=np.clip(command.motion, -1, 1) * speeds)

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> "BrowserOperator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _page(self, request: Request) -> Response:
        if not has_token(request, self._token):
            return PlainTextResponse("Open the whole address that vla-guard printed, with its token.", 403)
        page, script = (
            (STATIC / name).read_text(encoding="utf-8") for name in ("operator.html", "operator.js")
        )
        return HTMLResponse(f"{page}<script>{script}</script>", headers=_HEADERS)

    async def _live(self, socket: WebSocket) -> None:
        # Compared with Host rather than with our port, which an SSH tunnel may change.
        same_origin = socket.headers.get("origin") == f"http://{socket.headers.get('host')}"
        if not (same_origin and has_token(socket, self._token)):
            await socket.close(1008)
            return
        await socket.accept()
        self.opened.set()
        page = object()
        showing = asyncio.create_task(self._show(socket, page))
        try:
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                async for message in socket.iter_json():
                    self._switchboard.receive(page, message)
        finally:
            self._switchboard.leave(page)
            showing.cancel()

    async def _show(self, socket: WebSocket, page: object) -> None:
        """Only ever the latest situation, so that a slow link drops frames rather than falling behind."""
        shown = None
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                if (situation := self._switchboard.situation) and situation is not shown:
                    await socket.send_json(self._describe(shown := situation, page))
                await asyncio.sleep(REFRESH)

    def _describe(self, situation: Situation, page: object) -> dict[str, Any]:
        owner, verdict = self._switchboard.owner, situation.verdict
        return {
            "control": situation.control.value,
            "owner": None if owner is None else "you" if owner is page else "other",
            "task": situation.task,
            "step": situation.step,
            "closed": any(situation.closed.values()),
            "verdict": verdict.as_json(),
            "axes": [] if verdict.entropy is None else axis_names(len(verdict.entropy)),
            "history": self._switchboard.history(),
            "image": None if situation.image is None else base64.b64encode(to_jpeg(situation.image)).decode(),
        }
