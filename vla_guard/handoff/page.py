"""The routes of the operator's page, for one robot or for many."""

import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from vla_guard.handoff.link import Link
from vla_guard.handoff.view import Fleet
from vla_guard.handoff.web import has_token

STATIC = Path(__file__).parent / "static"
SCRIPTS = ("dom.js", "link.js", "alarm.js", "controls.js", "words.js", "lists.js", "panel.js", "operator.js")
# A page numbers its tries to connect. Padded to this many digits, the numbers sort as text.
TRY_DIGITS = 12
POLICY_VIOLATION = 1008
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class OperatorPage:
    """Serves the page to whoever has its token.

    Args:
        fleet: The robots that it shows.
        path: Where it is served.
        token: An earlier server's, so that its open pages reconnect. Left out, a new one is made.
        clock: Gives the time in seconds.

    Attributes:
        token: Belongs in the address, as `?token=`.
        routes: For a Starlette application.
        opened: Set while at least one page is connected.
    """

    def __init__(
        self,
        fleet: Fleet,
        path: str = "/",
        token: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.token = token or secrets.token_urlsafe(24)
        self.clock = clock
        self.opened = threading.Event()
        self.routes: list[BaseRoute] = [Route(path, self._page), WebSocketRoute("/live", self._live)]
        self._fleet = fleet
        # For each link, its browser tab and the number of that tab's try.
        self._links: dict[Link, tuple[str | None, str]] = {}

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
        link, tab = Link(socket, self._fleet, self.clock), socket.query_params.get("tab")
        self._links[link] = (tab, socket.query_params.get("try", "").zfill(TRY_DIGITS))
        # A page that has reconnected gives up its stalled link, which may take seconds more to close.
        # Its tries can arrive in any order.
        same_tab = [other for other, (other_tab, _) in self._links.items() if tab and other_tab == tab]
        for stalled in sorted(same_tab, key=lambda other: self._links[other][1])[:-1]:
            stalled.close()
        self.opened.set()
        try:
            await link.run()
        finally:
            del self._links[link]
            if not self._links:
                self.opened.clear()


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")
