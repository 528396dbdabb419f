"""Guarded policy servers."""

from vla_guard.serve.act import ActServer

__all__ = ["ActServer"]
