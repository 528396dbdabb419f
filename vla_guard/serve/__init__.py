"""Guarded policy servers. `Robots` keeps the episodes, and each wire protocol has a file of its own."""

from vla_guard.serve.model import model_server
from vla_guard.serve.robots import Robots
from vla_guard.serve.server import Server
from vla_guard.serve.settings import Settings

__all__ = ["Robots", "Server", "Settings", "model_server"]
