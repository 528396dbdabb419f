"""A guarded server, put together: its robots, the operator's page, its token and a wire protocol."""

import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from vla_guard.core.errors import InputError
from vla_guard.handoff import web
from vla_guard.handoff.page import OperatorPage
from vla_guard.serve.answers import RequestError
from vla_guard.serve.robots import Robots
from vla_guard.serve.wire import MAX_BODY, Body, read_body

TOKEN_VARIABLE = "VLA_GUARD_TOKEN"
PAGE_PATH = "/operator"

# Returns a whole response, or plain data to send as JSON in the request's own encoding.
Handler = Callable[[Body, Request], Awaitable[Any]]


class Server:
    """Serves /reset, /outcome, /health and the operator's page. A wire adds its own routes with `add`.

    Args:
        robots: Their guard, and what an alarm does.
        token: If given, robots must send it. The page has a token of its own.

    Attributes:
        app: The ASGI application.
    """

    def __init__(self, robots: Robots, token: str | None = None) -> None:
        self.robots = robots
        self.token = token
        self.page = OperatorPage(robots, PAGE_PATH)
        errors = (HTTPException, RequestError, InputError, ClientDisconnect, Exception)
        self.app = Starlette(exception_handlers=dict.fromkeys(errors, _error), lifespan=self._lifespan)
        self.add([self.post("/reset", self._reset), self.post("/outcome", self._outcome)])
        self.add([Route("/health", self._health), *self.page.routes])

    def add(self, routes: Sequence[BaseRoute]) -> None:
        self.app.router.routes.extend(routes)

    def admit(self, connection: HTTPConnection) -> None:
        """Raise `RequestError` unless a request or a websocket may speak for a robot."""
        # Any web page can reach loopback, and only browsers send this header.
        if "origin" in connection.headers:
            raise RequestError(403, "Requests from web pages are refused.")
        if self.token and not web.has_token(connection, self.token):
            raise RequestError(401, "Add ?token=... to the URL, or send it as a bearer token.")

    def post(self, path: str, handler: Handler) -> Route:
        """A route that admits a request, and reads its JSON, before `handler` gets it."""

        async def endpoint(request: Request) -> Response:
            self.admit(request)
            body = await read_body(request)
            reply = await handler(body, request)
            if isinstance(reply, Response):
                return reply
            return JSONResponse(json.dumps(reply) if body.wrapped else reply)

        return Route(path, endpoint, methods=["POST"])

    def page_url(self, listener: socket.socket) -> str:
        return f"{address_of(listener)}{PAGE_PATH}?token={self.page.token}"

    def run(self, listener: socket.socket) -> None:
        """Serve until interrupted."""
        web.server_for(self.app, MAX_BODY).run([listener])

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        await self.robots.close()

    async def _reset(self, body: Body, request: Request) -> dict[str, Any]:
        return {"ended": await self.robots.reset(body.caller(request), body.instruction())}

    async def _outcome(self, body: Body, request: Request) -> dict[str, Any]:
        episode = await self.robots.outcome(
            body.caller(request),
            body.flag("success", required=True),
            body.instruction(),
            body.whole_number("from_step"),
        )
        return {"episode": episode.name, "outcome": episode.outcome.value, "steps": len(episode)}

    async def _health(self, request: Request) -> Response:
        self.admit(request)
        return JSONResponse({"robots": len(self.robots.boards()), "drift": self.robots.drift.notice})


def choose_token(listener: socket.socket) -> tuple[str | None, bool]:
    """The token that robots must send, if any, and whether it was made here and so must be shown."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token or web.is_loopback(listener):
        return token or None, False
    return secrets.token_urlsafe(24), True


def address_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, RequestError):
        return JSONResponse({"error": str(error)}, error.status)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": f"The server failed: {type(error).__name__}. Its log has the cause."}, 500)
