"""Playing episodes: a policy, a guard and simulators in one loop."""

from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.playing import play

__all__ = ["Job", "Plan", "Result", "play"]
