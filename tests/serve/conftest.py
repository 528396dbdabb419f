"""Real servers and real clients, on loopback."""

import os
from contextlib import ExitStack

import pytest


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def openpi(monkeypatch, stack):
    """Connects openpi's own client."""
    if not os.environ.get("VLA_GUARD_OPENPI_CLIENT"):
        pytest.skip("set VLA_GUARD_OPENPI_CLIENT to a folder holding openpi-client (docs/development.md)")
    monkeypatch.syspath_prepend(os.environ["VLA_GUARD_OPENPI_CLIENT"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    def connect(address, api_key=None, port=None):
        client = WebsocketClientPolicy(address.replace("http", "ws"), port, api_key=api_key)
        stack.callback(client._ws.close)
        return client

    return connect
