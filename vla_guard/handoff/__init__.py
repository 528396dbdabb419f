"""Operators: who takes the arm after an alarm."""

from vla_guard.handoff.handoff import Handoff
from vla_guard.handoff.notify import Notifier
from vla_guard.handoff.retry import Retry
from vla_guard.handoff.scripted import ScriptedOperator
from vla_guard.supervisor import Command, Control, Operator, Request, Situation

__all__ = [
    "Command",
    "Control",
    "Handoff",
    "Notifier",
    "Operator",
    "Request",
    "Retry",
    "ScriptedOperator",
    "Situation",
]
