"""openpi's websocket protocol: the server's metadata, then a reply to each observation, all in msgpack.

Observations, and the policy's replies, pass through as the bytes that they came in.
"""

import asyncio
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.routing import WebSocketRoute
from starlette.status import WS_1011_INTERNAL_ERROR
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError, VlaGuardError
from vla_guard.serve.answers import Caller, PassOn, Proposal, Refuse, RequestError
from vla_guard.serve.server import Server
from vla_guard.serve.upstream.address import Upstream, credentials_of
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader, array_shape, find_picture, flatten
from vla_guard.serve.wire import MAX_BODY, MAX_TEXT, caller_of

# The task of a client that leaves the prompt to the server's default.
NO_PROMPT = "the server's default prompt"
BAD_GATEWAY = 502
_DISCONNECT = "websocket.disconnect"
_LINK_ERRORS = (OSError, WebSocketException, asyncio.TimeoutError)


class _PolicyError(Exception):
    """The policy server's own error, as a text frame, which the client is to get as it is."""


class OpenpiProxy:
    """Each client's connection gets one of its own to the policy server."""

    def __init__(self, server: Server, upstream: Upstream, codec: ChunkCodec) -> None:
        self._server = server
        self._upstream = upstream
        self._codec = codec
        self._state = StateReader(upstream.state)
        self._other_fields: dict[str, Any] = {}
        self.route = WebSocketRoute("/", self._serve)

    async def _serve(self, client: WebSocket) -> None:
        try:
            self._server.admit(client)
            caller = caller_of(client)
            policy = await self._connect(client)
        except (RequestError, HTTPException) as error:
            status = error.status if isinstance(error, RequestError) else error.status_code
            await client.send_denial_response(PlainTextResponse(str(error), status))
            return
        async with policy:
            with suppress(WebSocketDisconnect):
                await client.accept()
                await self._relay(client, policy, caller)

    async def _connect(self, client: WebSocket) -> ClientConnection:
        try:
            return await connect(
                self._upstream.url,
                additional_headers=credentials_of(client, self._server.token),
                compression=None,
                max_size=MAX_BODY,
                proxy=None,
                # openpi's server answers no ping while its model runs, which at first takes a minute.
                ping_interval=None,
                close_timeout=1,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            raise RequestError(
                status if status >= 400 else BAD_GATEWAY, "The policy server refused."
            ) from error
        except _LINK_ERRORS as error:
            raise RequestError(BAD_GATEWAY, f"No policy server answers at {self._upstream.name}.") from error

    async def _relay(self, client: WebSocket, policy: ClientConnection, caller: Caller) -> None:
        # Listened to while the policy works, so that a client that has given up is noticed.
        following = asyncio.create_task(client.receive())
        try:
            metadata = await asyncio.wait_for(policy.recv(), self._upstream.timeout)
            await _send(client, metadata)
            while True:
                message = await following
                if message["type"] == _DISCONNECT:
                    return
                following = asyncio.create_task(client.receive())
                await _send(
                    client, await self._answer(message.get("bytes") or b"", policy, caller, following)
                )
        except _LINK_ERRORS as error:
            # Both links are closed, since a late reply would be taken for the next observation's.
            cause = "did not answer in time" if isinstance(error, asyncio.TimeoutError) else "is gone"
            await client.send_text(f"vla-guard: The policy server at {self._upstream.name} {cause}.")
            await client.close(WS_1011_INTERNAL_ERROR)
        finally:
            following.cancel()

    async def _answer(
        self, request: bytes, policy: ClientConnection, caller: Caller, following: asyncio.Task[Message]
    ) -> bytes | str:
        """The frame for the client. It raises an error for a text frame, and so executes nothing."""

        async def exchange() -> bytes | str:
            await policy.send(request)
            return await policy.recv()

        async def ask_policy() -> Proposal:
            reply = await asyncio.wait_for(exchange(), self._upstream.timeout)
            if following.done() and following.result()["type"] == _DISCONNECT:
                # A reply that nobody gets is no step, and a later hold must not jump to its target.
                raise WebSocketDisconnect
            if isinstance(reply, str):
                raise _PolicyError(reply)
            return Proposal(self._codec.steps(self._actions_in(reply)), reply)

        try:
            fields = flatten(_unpack(request, "The observation"))
            answer = await self._server.robots.act(
                caller,
                _prompt_in(fields),
                lambda: find_picture(fields, decode_array),
                self._state.signals(fields, decode_array),
                ask_policy,
                count=self._codec.count,
            )
        except _PolicyError as error:
            return str(error)
        except VlaGuardError as error:
            return f"vla-guard: {error}"
        if isinstance(answer, Refuse):
            return f"vla-guard: {answer.message}"
        if isinstance(answer, PassOn):
            return answer.reply
        actions = encode_array(self._codec.answer(answer.actions))
        return msgpack.packb({**self._other_fields, "actions": actions})

    def _actions_in(self, reply: bytes) -> Array:
        fields = _unpack(reply, "The policy's reply")
        if "actions" not in fields:
            raise InputError("The policy's reply has no `actions`, so it cannot be judged.")
        # Clients read the timings of every reply. Other arrays might hold actions, and are not repeated.
        self._other_fields = {name: value for name, value in fields.items() if not _holds_arrays(value)}
        return decode_array("actions", fields["actions"])


def decode_array(name: str, value: Any) -> Array:
    """Numbers as openpi packs them: an array, a numpy scalar, or plain lists."""
    try:
        if not isinstance(value, dict):
            return np.array(value, dtype=np.float64)
        dtype = np.dtype(value[b"dtype"])
        if dtype.kind not in "fiub":
            raise TypeError(dtype)
        if b"__npgeneric__" in value:
            return np.array(value[b"data"], dtype)
        return np.frombuffer(value[b"data"], dtype).reshape(value[b"shape"])
    except (KeyError, TypeError, ValueError, OverflowError, SyntaxError) as error:
        raise InputError(f"{name} must be an array of numbers.") from error


def encode_array(array: Array) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _unpack(frame: bytes, what: str) -> dict[Any, Any]:
    try:
        content = msgpack.unpackb(frame)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise InputError(f"{what} is not msgpack.") from error
    if not isinstance(content, dict):
        raise InputError(f"{what} must be a dictionary.")
    return content


def _holds_arrays(value: Any) -> bool:
    fields = flatten({"value": value}).values()
    return any(isinstance(field, list) or array_shape(field) is not None for field in fields)


def _prompt_in(fields: dict[str, Any]) -> str:
    prompt = fields.get("prompt") or NO_PROMPT
    if isinstance(prompt, bytes):
        prompt = prompt.decode(errors="replace")
    if not isinstance(prompt, str) or len(prompt) > MAX_TEXT:
        raise InputError(f"prompt must be text of at most {MAX_TEXT} characters.")
    return prompt


async def _send(client: WebSocket, frame: bytes | str) -> None:
    await (client.send_text(frame) if isinstance(frame, str) else client.send_bytes(frame))
