"""The guard: from a step's score to a verdict and a callback, and the file that it is kept in."""

from vla_guard.guard.guard import Guard
from vla_guard.guard.rules import Rule

__all__ = ["Guard", "Rule"]
