"""What the operator's page and the robots' server share: a socket, a token and uvicorn."""

import ipaddress
import secrets
import socket

import uvicorn
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp

from vla_guard.core.errors import SetupError

MAX_CONNECTIONS = 256
MAX_PAGE_MESSAGE = 8192


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes any free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
    # asyncio leaves Nagle's algorithm on for this kind of socket, which holds each reply back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def has_token(connection: HTTPConnection, token: str) -> bool:
    """Whether a request's address has `?token=` with this token."""
    return secrets.compare_digest(connection.query_params.get("token", "").encode(), token.encode())


def server_for(app: ASGIApp, max_message: int = MAX_PAGE_MESSAGE) -> uvicorn.Server:
    """A server for `app` that takes websocket messages of up to `max_message` bytes."""
    config = uvicorn.Config(
        app,
        # The access log would print the token, and a client must not choose the address it is known by.
        access_log=False,
        proxy_headers=False,
        log_level="warning",
        limit_concurrency=MAX_CONNECTIONS,
        ws_max_size=max_message,
        # Pictures are compressed already.
        ws_per_message_deflate=False,
        ws_ping_interval=2,
        ws_ping_timeout=5,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
