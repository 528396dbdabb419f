"""OpenVLA's /act server, guarded."""

import asyncio
import json
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.verdict import Verdict
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard
from vla_guard.handoff import Control, Supervisor
from vla_guard.handoff.web import has_token
from vla_guard.policies.identity import identify
from vla_guard.policies.steps import step_from
from vla_guard.policies.tokens import resolve_key
from vla_guard.serve.batcher import Batcher
from vla_guard.serve.robots import Robots
from vla_guard.serve.wire import Body, encode_array, read_body

if TYPE_CHECKING:
    from vla_guard.openvla.model import OpenVLA

GPU_BATCH = 8

Handler = Callable[[Body, str], Awaitable[tuple[int, Any]]]


class ActServer:
    """`app` is the ASGI application. With no guard, only a fault of the model withholds an action."""

    def __init__(
        self,
        model: "OpenVLA",
        guard: Guard | None = None,
        *,
        token: str | None = None,
        record: RunFolder | None = None,
        batch_size: int | None = None,
        episode_gap: float = 30.0,
        idle: float = 600.0,
        allow_other_model: bool = False,
    ) -> None:
        self._model, self._token, self._record = model, token, record
        self._guard = guard or Guard.for_faults()
        self._provenance = None if allow_other_model else self._guard.provenance
        self._identities: dict[str, ModelIdentity] = {}
        # On a CPU, a batch gains little and would make one robot's rounding depend on the others.
        self._batcher = Batcher(model, batch_size or (GPU_BATCH if model.device.type == "cuda" else 1))
        self.robots = Robots(
            lambda: Supervisor(self._guard.copy(self._notify)), episode_gap, idle, record is not None
        )
        if len(model.norm_stats) == 1:
            self._check_key(None)
        handlers = {"/act": self._act, "/reset": self._reset, "/outcome": self._outcome}
        self.app = Starlette(
            routes=[
                Route(path, self._endpoint(handler), methods=["POST"]) for path, handler in handlers.items()
            ],
            exception_handlers=dict.fromkeys(
                (HTTPException, InputError, ClientDisconnect, Exception), _error
            ),
        )

    def _endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            # Any web page can post to loopback, and only browsers send this header.
            if "origin" in request.headers:
                raise HTTPException(403, "Requests from web pages are refused.")
            if self._token and not has_token(request, self._token):
                raise HTTPException(401, "Add ?token=... to the URL, or send it as a bearer token.")
            body = await read_body(request)
            status, reply = await handler(body, request.client.host if request.client else "")
            return JSONResponse(json.dumps(reply) if body.wrapped else reply, status)

        return endpoint

    async def _act(self, body: Body, address: str) -> tuple[int, Any]:
        image, instruction, wants_verdict = (
            body.image(),
            body.text("instruction", True) or "",
            body.flag("verdict"),
        )
        key = self._check_key(body.text("unnorm_key"))
        session = self.robots.session(body.text("robot"), address, instruction)
        async with session.turn:
            supervisor, session.unnorm_key = session.supervisor, key
            if supervisor.poll() is Control.AUTONOMOUS:
                prediction = await self._batcher.predict(image, instruction, key)
                action = prediction.action
                supervisor.decide(step_from(prediction, self._model.get_action_stats(key), self._guard.space))
            session.seen_at, verdict = time.monotonic(), supervisor.guard.verdict
        if verdict.alarm:
            return 409, {
                "error": f"The guard stopped this episode: {verdict.reason}",
                "verdict": verdict.as_json(),
            }
        encoded = encode_array(action)
        return 200, {"action": encoded, "verdict": verdict.as_json()} if wants_verdict else encoded

    async def _reset(self, body: Body, address: str) -> tuple[int, Any]:
        if identity := self.robots.find(body.text("robot"), address, body.text("instruction")):
            self.robots.end(identity)
        return 200, {"ended": identity is not None}

    async def _outcome(self, body: Body, address: str) -> tuple[int, Any]:
        success = body.flag("success", required=True)
        if not self._record:
            raise HTTPException(409, "Outcomes are kept only when the server is started with --record DIR.")
        if not (identity := self.robots.find(body.text("robot"), address, body.text("instruction"))):
            raise HTTPException(404, "This robot has no episode: it sent no /act, or has been idle too long.")
        session = self.robots[identity]
        async with session.turn:
            episode = session.episode(success)
            await asyncio.to_thread(self._record.write, episode, self._identities[session.unnorm_key or ""])
            # Emptied only once it is safely written, and so that a repeated report cannot write it twice.
            session.log.take_back(0)
            self.robots.end(identity)
        return 200, {"episode": episode.name, "outcome": episode.outcome.value}

    def _check_key(self, unnorm_key: str | None) -> str:
        key = resolve_key(self._model.norm_stats, unnorm_key)
        if key not in self._identities:
            identity = identify(self._model, key)
            if self._provenance:
                self._provenance.check_model(identity)
            self._identities[key] = identity
        return key

    def _notify(self, verdict: Verdict) -> None:
        """In a thread of its own, so that a callback that hangs or raises holds up no robot."""
        if self._guard.on_alarm:
            threading.Thread(target=self._guard.on_alarm, args=(verdict,), daemon=True).start()


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": f"The server failed: {type(error).__name__}. Its log has the cause."}, 500)
