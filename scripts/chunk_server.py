"""A policy server that speaks openpi's protocol, for the proxy's tests and its benchmark."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import msgpack
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from vla_guard.core.actions import Array
from vla_guard.serve.upstream.openpi import encode_array

METADATA = {"robot": "panda", "horizon": 10}

# From an observation, with its arrays still packed, to a chunk of shape (actions, dof).
ChunkPolicy = Callable[[dict[str, Any]], Array]


@contextmanager
def chunk_server(policy: ChunkPolicy, api_key: str | None = None, port: int = 0) -> Iterator[str]:
    """Serves on loopback from a thread, and gives the URL."""

    def check_key(connection: ServerConnection, request: Request) -> Response | None:
        if api_key and request.headers.get("Authorization") != f"Api-Key {api_key}":
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Wrong key.")
        return None

    def answer(connection: ServerConnection) -> None:
        connection.send(msgpack.packb(METADATA))
        for frame in connection:
            try:
                actions = encode_array(policy(msgpack.unpackb(frame)))
            except Exception:
                connection.send(traceback.format_exc())
                return
            connection.send(msgpack.packb({"actions": actions, "server_timing": {"infer_ms": 1.0}}))

    with serve(
        answer, "127.0.0.1", port, compression=None, max_size=None, process_request=check_key
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
