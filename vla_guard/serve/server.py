"""A guarded server, put together: its robots, the operator's page, its token and a wire protocol."""

import json
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from vla_guard.core.errors import InputError
from vla_guard.handoff import web
from vla_guard.handoff.page import OperatorPage
from vla_guard.serve.answers import Caller, RequestError
from vla_guard.serve.fleet import ServedFleet
from vla_guard.serve.robots import Robots
from vla_guard.serve.wire import MAX_BODY, MAX_TEXT, Body, read_body

PAGE_PATH = "/operator"
# Seconds between pings of a websocket, and to wait for their answers. These are openpi's server's.
PING_SECONDS = 20

# Returns a whole response, or plain data to send as JSON in the request's own encoding.
Handler = Callable[[Body, Request], Awaitable[Any]]


class Server:
    """Serves /reset, /outcome, /health and the operator's page. A wire adds its own routes with `add`.

    Args:
        robots: Their guard, and what an alarm does.
        token: If given, robots must send it. The page has a token of its own.
        robot_ports: The name of the robot that each of these ports is for.

    Attributes:
        app: The ASGI application.
    """

    def __init__(
        self, robots: Robots, token: str | None = None, robot_ports: Mapping[int, str] | None = None
    ) -> None:
        self.robots = robots
        self.token = token
        self.page = OperatorPage(ServedFleet(robots), PAGE_PATH, robots.state_file.state.page_token)
        self._robot_ports = robot_ports or {}
        errors = (HTTPException, RequestError, InputError, ClientDisconnect, Exception)
        self.app = Starlette(exception_handlers=dict.fromkeys(errors, _error), lifespan=self._lifespan)
        self.add([self.post("/reset", self._reset), self.post("/outcome", self._outcome)])
        self.add([Route("/health", self._health), Route("/healthz", _is_alive), *self.page.routes])

    def add(self, routes: Sequence[BaseRoute]) -> None:
        self.app.router.routes.extend(routes)

    def admit(self, connection: HTTPConnection) -> None:
        """Raise `RequestError` unless a request or a websocket may speak for a robot."""
        # Any web page can reach loopback, and only browsers send this header.
        if "origin" in connection.headers:
            raise RequestError(403, "Requests from web pages are refused.")
        if self.token and not self._is_token(self._parameters(connection).get("token", "")):
            raise RequestError(401, "Give the server's token, as ?token=..., a bearer token or an Api-Key.")

    def caller(self, connection: HTTPConnection, body: Body | None = None) -> Caller:
        """Who sent a request. A name in its body counts first, then its URL's, its key's and its port's."""
        _, port = connection.scope.get("server") or (None, 0)
        name = (body and body.text("robot")) or self._parameters(connection).get("robot")
        if name and len(name) > MAX_TEXT:
            raise RequestError(400, f"robot must be text of 1 to {MAX_TEXT} characters.")
        return Caller(
            connection.client.host if connection.client else "", name or self._robot_ports.get(port)
        )

    def credentials_to_pass_on(self, connection: HTTPConnection) -> dict[str, str]:
        """The client's Authorization header for the policy server, unless it is meant for this one."""
        given = connection.headers.get("authorization")
        return {} if given is None or self._in_key(connection) else {"Authorization": given}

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

    def runner(self) -> Any:
        """uvicorn's server for `app`."""
        runner = web.server_for(self.app, MAX_BODY)
        runner.config.ws_ping_interval = runner.config.ws_ping_timeout = PING_SECONDS
        return runner

    def run(self, listeners: list[socket.socket]) -> None:
        """Serve until interrupted or hung up on, and then save the attempts that are under way."""
        runner = self.runner()
        # uvicorn handles SIGINT and SIGTERM itself. Under nohup, SIGHUP stays ignored.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda number, frame: setattr(runner, "should_exit", True))
        runner.run(listeners)

    def _parameters(self, connection: HTTPConnection) -> dict[str, str]:
        return self._in_key(connection) | dict(connection.query_params)

    def _in_key(self, connection: HTTPConnection) -> dict[str, str]:
        """What a bearer token or an Api-Key says to this server.

        openpi's examples can send a key but no query string, so a key may be one: robot=NAME&token=TOKEN.
        """
        key = connection.headers.get("authorization", "").partition(" ")[2]
        if self._is_token(key):
            return {"token": key}
        return dict(parse_qsl(key)) if key.startswith(("robot=", "token=")) else {}

    def _is_token(self, given: str) -> bool:
        return bool(self.token and secrets.compare_digest(given.encode(), self.token.encode()))

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        await self.robots.close()

    async def _reset(self, body: Body, request: Request) -> dict[str, Any]:
        robot = self.robots.by_name.get(self.caller(request, body).robot)
        return {"ended": robot is not None and await self.robots.next_episode(robot)}

    async def _outcome(self, body: Body, request: Request) -> dict[str, Any]:
        success, name = body.flag("success", required=True), body.text("episode")
        if body.fields.get("from_step"):
            raise InputError("An attempt cannot be cut with from_step. POST /reset before each attempt.")
        if name:
            episode = await self.robots.mark(name, success)
        else:
            episode = await self.robots.outcome(self.caller(request, body), success)
        return {"episode": episode.name, "outcome": episode.outcome.value, "steps": len(episode)}

    async def _health(self, request: Request) -> Response:
        self.admit(request)
        return JSONResponse({"robots": len(self.robots.by_name), "drift": self.robots.attempts.drift.notice})


def address_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


async def _is_alive(request: Request) -> Response:
    """As openpi's server answers, with no token."""
    return PlainTextResponse("OK\n")


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, RequestError):
        return JSONResponse({"error": str(error)}, error.status)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": f"The server failed: {type(error).__name__}. Its log has the cause."}, 500)
