"""OpenVLA's /act protocol, in front of any policy."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vla_guard.core.actions import Array
from vla_guard.core.space import ActionSpace
from vla_guard.handoff.switchboard import Picture
from vla_guard.serve.answers import AskPolicy, PassOn, Proposal, Refuse
from vla_guard.serve.server import Server
from vla_guard.serve.wire import Body, encode_array

WITHHELD = 409


def _one_action(actions: Array) -> Any:
    return encode_array(actions[0])


@dataclass(frozen=True)
class Query:
    """An /act request, as its policy reads it. Most fields are arguments of `Robots.act`.

    Attributes:
        ask_policy: Its proposal's reply is a whole response, or plain data to send as JSON.
        encode: Turns actions that are not the policy's, shape (count, dof), into such a reply.
    """

    instruction: str
    image: Picture
    signals: Mapping[str, Any]
    ask_policy: AskPolicy
    count: int = 1
    client_space: ActionSpace | None = None
    encode: Callable[[Array], Any] = _one_action


class ActPolicy(Protocol):
    """What answers /act while all is well: a model of ours, or another server."""

    def read(self, body: Body, request: Request) -> Query:
        """Check a request, and ask the policy nothing yet. Whatever this raises makes no step."""


def act_route(server: Server, policy: ActPolicy) -> Route:
    """The route for `Server.add`."""

    async def act(body: Body, request: Request) -> Any:
        wants_verdict = body.flag("verdict")
        query = policy.read(body, request)

        async def ask_policy() -> Proposal:
            proposal = await query.ask_policy()
            # A reply that nobody gets is no step, and a later hold must not jump to its target.
            if await request.is_disconnected():
                raise ClientDisconnect
            return proposal

        answer = await server.robots.act(
            body.caller(request),
            query.instruction,
            query.image,
            query.signals,
            ask_policy,
            count=query.count,
            client_space=query.client_space,
        )
        if isinstance(answer, Refuse):
            refusal = {"error": answer.message, "verdict": answer.verdict.as_json()}
            return JSONResponse(json.dumps(refusal) if body.wrapped else refusal, WITHHELD)
        reply = answer.reply if isinstance(answer, PassOn) else query.encode(answer.actions)
        if wants_verdict and not isinstance(reply, Response):
            return {"action": reply, "verdict": answer.verdict.as_json()}
        return reply

    return server.post("/act", act)
