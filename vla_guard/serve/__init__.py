"""Guarded policy servers. `Robots` keeps the episodes, and each wire protocol has a file of its own."""

from vla_guard.serve.answers import Caller, PassOn, Proposal, Refuse, Replace, RequestError
from vla_guard.serve.checkpoint import model_server
from vla_guard.serve.robots import Robots
from vla_guard.serve.server import Server
from vla_guard.serve.settings import Settings

__all__ = [
    "Caller",
    "PassOn",
    "Proposal",
    "Refuse",
    "Replace",
    "RequestError",
    "Robots",
    "Server",
    "Settings",
    "model_server",
]
