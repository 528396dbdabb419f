"""Passing the robot between the policy and a person."""

from vla_guard.handoff.control import Handoff
from vla_guard.handoff.notify import Notifier
from vla_guard.handoff.operator import Command, Control, Operator, Request, Situation
from vla_guard.handoff.scripted import ScriptedOperator
from vla_guard.handoff.supervisor import Supervisor

__all__ = [
    "Command",
    "Control",
    "Handoff",
    "Notifier",
    "Operator",
    "Request",
    "ScriptedOperator",
    "Situation",
    "Supervisor",
]
