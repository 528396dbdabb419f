"""OpenVLA's /act protocol, in front of any policy."""

import json
from typing import Any, Protocol

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.serve.answers import ActionRequest, Caller, PassOn, PolicyError, Refuse
from vla_guard.serve.server import Server
from vla_guard.serve.wire import Body

WITHHELD = 409


class ActPolicy(Protocol):
    """What answers /act while all is well: a model of ours, or another server."""

    def read(self, body: Body, request: Request, caller: Caller) -> ActionRequest:
        """Check a request, and ask the policy nothing yet. Its reply is a response, or data for JSON."""

    def encode(self, actions: Array, body: Body) -> Any:
        """Actions that are not the policy's, shape (count, dof), as data in the form of its replies."""


def act_route(server: Server, policy: ActPolicy) -> Route:
    """The route for `Server.add`."""

    async def act(body: Body, request: Request) -> Any:
        if "observation" in body.fields and "instruction" not in body.fields:
            raise InputError(
                "This is Isaac-GR00T's /act, with a nested observation, which vla-guard does not speak. "
                "Call guard.update in that client's own loop."
            )
        wants_verdict = body.flag("verdict")
        try:
            answer = await server.robots.act(policy.read(body, request, server.caller(request, body)))
        except PolicyError as error:
            return error.reply
        if isinstance(answer, Refuse):
            refusal = {"error": answer.message, "verdict": answer.verdict.as_json()}
            return JSONResponse(json.dumps(refusal) if body.wrapped else refusal, WITHHELD)
        reply = answer.reply if isinstance(answer, PassOn) else policy.encode(answer.actions, body)
        if wants_verdict and not isinstance(reply, Response):
            return {"action": reply, "verdict": answer.verdict.as_json()}
        return reply

    return server.post("/act", act)
