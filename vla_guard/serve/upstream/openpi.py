"""openpi's websocket protocol: the server's metadata, then a reply to each observation, all in msgpack.

Observations, and the policy's replies, pass through as the bytes that they came in.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

import msgpack
import numpy as np
from starlette.responses import PlainTextResponse
from starlette.routing import WebSocketRoute
from starlette.status import WS_1011_INTERNAL_ERROR
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError, VlaGuardError
from vla_guard.serve.answers import (
    ActionRequest,
    Caller,
    PassOn,
    PolicyAnswer,
    PolicyError,
    Refuse,
    RequestError,
)
from vla_guard.serve.robot import Robot
from vla_guard.serve.server import Server
from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader, array_shape, find_picture, flatten
from vla_guard.serve.wire import MAX_BODY, MAX_TEXT

# The task of a client that leaves the prompt to the server's default.
NO_PROMPT = "the server's default prompt"
BAD_GATEWAY = 502
# Seconds between two tries to reach a policy server that is not listening yet.
RETRY_SECONDS = 0.5
_LINK_ERRORS = (OSError, WebSocketException, asyncio.TimeoutError)


class OpenpiProxy:
    """Each client's connection gets one of its own to the policy server."""

    def __init__(self, server: Server, upstream: Upstream, codec: ChunkCodec, state: StateReader) -> None:
        self._server, self._upstream, self._codec, self._state = server, upstream, codec, state
        self._other_fields: dict[str, Any] = {}
        self.route = WebSocketRoute("/", self._serve)

    async def _serve(self, client: WebSocket) -> None:
        async with AsyncExitStack() as stack:
            try:
                self._server.admit(client)
                caller = self._server.caller(client)
                robot = await stack.enter_async_context(self._server.robots.connected(caller, client))
                policy = await self._connect(client, stack)
            except RequestError as error:
                await client.send_denial_response(PlainTextResponse(str(error), error.status))
                return
            await client.accept()
            link = _ClientLink(client, caller, robot)
            stack.callback(link.close)
            stack.enter_context(suppress(WebSocketDisconnect))
            try:
                # openpi's client tries again only if its connection is refused, so the waiting is done here.
                while policy is None and not await link.has_left():
                    await asyncio.sleep(RETRY_SECONDS)
                    policy = await self._connect(client, stack)
                if policy is not None:
                    await self._relay(link, policy)
            except (*_LINK_ERRORS, RequestError) as error:
                # Both links are closed, since a late reply would be taken for the next observation's.
                cause = "did not answer in time" if isinstance(error, asyncio.TimeoutError) else "is gone"
                robot.trouble = f"The policy server at {self._upstream.name} {cause}."
                if not await link.has_left():
                    await client.send_text(f"vla-guard: {robot.trouble}")
                    await client.close(WS_1011_INTERNAL_ERROR)

    async def _connect(self, client: WebSocket, stack: AsyncExitStack) -> ClientConnection | None:
        """A connection that `stack` closes, or None while the policy server is still loading its model."""
        connection = connect(
            self._upstream.url,
            additional_headers=self._server.credentials_to_pass_on(client),
            compression=None,
            max_size=MAX_BODY,
            proxy=None,
            # openpi's server answers nothing while its model runs, which at first takes a minute.
            open_timeout=self._upstream.timeout,
            ping_interval=None,
            close_timeout=1,
        )
        try:
            return await stack.enter_async_context(connection)
        except InvalidStatus as error:
            status = error.response.status_code
            raise RequestError(max(status, 400), "The policy server refused the connection.") from error
        except _LINK_ERRORS as error:
            # For a name with several addresses, asyncio joins the refusals into one plain OSError.
            if isinstance(error, ConnectionRefusedError) or type(error) is OSError:
                return None
            raise RequestError(BAD_GATEWAY, f"No policy server answers at {self._upstream.name}.") from error

    async def _relay(self, link: "_ClientLink", policy: ClientConnection) -> None:
        await link.send(await asyncio.wait_for(policy.recv(), self._upstream.timeout))
        while (observation := await link.receive()) is not None:
            await link.send(await self._answer(observation, link, policy))

    async def _answer(self, observation: bytes, link: "_ClientLink", policy: ClientConnection) -> bytes | str:
        """The frame for the client. It raises an error for a text frame, and so executes nothing."""
        if link.was_replaced:
            return f"vla-guard: A newer client has connected as {link.caller.robot}."

        async def exchange() -> bytes | str:
            await policy.send(observation)
            return await policy.recv()

        async def ask_policy() -> PolicyAnswer:
            reply = await asyncio.wait_for(exchange(), self._upstream.timeout)
            if isinstance(reply, str):
                raise PolicyError("The policy server answered with an error.", reply)
            return PolicyAnswer(self._codec.read(self._actions_in(reply)), reply)

        try:
            fields = flatten(_unpack(observation, "The observation"))
            request = ActionRequest(
                caller=link.caller,
                instruction=_prompt_in(fields),
                signals=self._state.signals(fields, decode_array),
                picture=lambda: find_picture(fields, decode_array),
                ask_policy=ask_policy,
                client_has_left=link.has_left,
                chunk_steps=self._codec.count,
            )
            answer = await self._server.robots.act(request)
        except PolicyError as error:
            return error.reply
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


class _ClientLink:
    """A client's websocket. It is listened to while the policy works, so that its closing is noticed."""

    def __init__(self, socket: WebSocket, caller: Caller, robot: Robot) -> None:
        self.caller = caller
        self._socket, self._robot = socket, robot
        self._next_message = asyncio.create_task(socket.receive())

    @property
    def was_replaced(self) -> bool:
        return self._robot.socket is not self._socket

    async def has_left(self) -> bool:
        """Whether no reply may go to this client any more."""
        return self.was_replaced or self._is_closed()

    async def receive(self) -> bytes | None:
        """The next observation, or None once the client has left."""
        message = await self._next_message
        if self._is_closed():
            return None
        self._next_message = asyncio.create_task(self._socket.receive())
        return message.get("bytes") or b""

    async def send(self, frame: bytes | str) -> None:
        if not self._is_closed():
            await (
                self._socket.send_text(frame) if isinstance(frame, str) else self._socket.send_bytes(frame)
            )

    def close(self) -> None:
        self._next_message.cancel()

    def _is_closed(self) -> bool:
        return self._next_message.done() and self._next_message.result()["type"] == "websocket.disconnect"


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
