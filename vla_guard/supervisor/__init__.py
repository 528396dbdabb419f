"""An episode's life: begin, judge, who has control, what is executed, record, end."""

from vla_guard.supervisor.operator import Command, Control, Operator, Request, Situation
from vla_guard.supervisor.recorder import Recorder
from vla_guard.supervisor.supervisor import Supervisor

__all__ = ["Command", "Control", "Operator", "Recorder", "Request", "Situation", "Supervisor"]
