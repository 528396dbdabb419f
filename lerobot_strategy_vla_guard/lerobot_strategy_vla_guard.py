"""LeRobot imports this module by its name, and so learns of `--strategy.type=vla_guard`."""

from vla_guard.integrations.lerobot import GuardedDAgger, GuardedDAggerConfig

__all__ = ["GuardedDAgger", "GuardedDAggerConfig"]
