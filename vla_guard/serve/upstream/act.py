"""Another /act server as the policy: OpenVLA's, which answers with an action, or OpenVLA-OFT's, with a list.

Requests, and the policy's replies, pass through as the bytes that they came in.
"""

import asyncio
import json
from typing import Any

import httpx
import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from vla_guard.core.actions import Array
from vla_guard.serve.answers import ActionRequest, Caller, PolicyAnswer, PolicyError, RequestError
from vla_guard.serve.server import Server
from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader, find_picture, flatten
from vla_guard.serve.wire import Body, decode_array, encode_array

BAD_GATEWAY, GATEWAY_TIMEOUT = 502, 504


class ActProxy:
    """An `ActPolicy`."""

    def __init__(self, server: Server, upstream: Upstream, codec: ChunkCodec, state: StateReader) -> None:
        self._server, self._upstream, self._codec, self._state = server, upstream, codec, state
        url = httpx.URL(upstream.url)
        self._url = url.copy_with(path="/act") if url.path == "/" else url
        self._client = httpx.AsyncClient(timeout=None, trust_env=False)
        self._latest_reply: Any = None

    def read(self, body: Body, request: Request, caller: Caller) -> ActionRequest:
        fields = flatten(body.fields)

        async def ask_policy() -> PolicyAnswer:
            response = await self._post(body.content, request)
            reply, actions = _read_reply(response, body.wrapped)
            chunk = self._codec.read(actions)
            self._latest_reply = reply
            return PolicyAnswer(chunk, reply if body.flag("verdict") else response)

        return ActionRequest(
            caller=caller,
            instruction=body.instruction(),
            signals=self._state.signals(fields, decode_array) | body.signals(),
            picture=lambda: find_picture(fields, decode_array),
            ask_policy=ask_policy,
            client_has_left=request.is_disconnected,
            chunk_steps=self._codec.count,
        )

    async def _post(self, content: bytes, request: Request) -> Response:
        headers = {"Content-Type": "application/json", **self._server.credentials_to_pass_on(request)}
        try:
            # One limit for the whole exchange. httpx's own starts again at every byte.
            reply = await asyncio.wait_for(
                self._client.post(self._url, content=content, headers=headers), self._upstream.timeout
            )
        except asyncio.TimeoutError as error:
            cause = f"The policy server at {self._upstream.name} did not answer in time."
            raise RequestError(GATEWAY_TIMEOUT, cause) from error
        except httpx.HTTPError as error:
            raise RequestError(BAD_GATEWAY, f"No policy server answers at {self._upstream.name}.") from error
        return Response(reply.content, reply.status_code, media_type=reply.headers.get("content-type"))

    def encode(self, actions: Array, body: Body) -> Any:
        """In the form that the policy's replies have."""
        answer, like = self._codec.answer(actions), self._latest_reply
        if not isinstance(like, list):
            return encode_array(answer)
        return [encode_array(row) for row in answer] if isinstance(like[0], dict) else answer.tolist()


def _read_reply(response: Response, wrapped: bool) -> tuple[Any, Array]:
    """The reply's JSON and its actions. One that holds no action is raised, to be passed on."""
    if response.status_code != 200:
        raise PolicyError(f"The policy server answered with status {response.status_code}.", response)
    try:
        reply = json.loads(bytes(response.body))
        # Both official servers answer any exception so, with status 200.
        if reply == "error":
            raise PolicyError('The policy server answered "error".', response)
        if wrapped and isinstance(reply, str):
            reply = json.loads(reply)
        if isinstance(reply, list):
            return reply, np.array([decode_array("action", action) for action in reply])
        return reply, decode_array("action", reply)
    except (ValueError, RecursionError, HTTPException) as error:
        cause = "The policy's reply is no action and no list of them, so it cannot be judged."
        raise RequestError(BAD_GATEWAY, cause) from error
