"""LeRobot data sets, read and written without LeRobot."""

from vla_guard.episodes.lerobot.metadata import is_lerobot
from vla_guard.episodes.lerobot.outcomes import Outcomes
from vla_guard.episodes.lerobot.reader import read_lerobot

__all__ = ["Outcomes", "is_lerobot", "read_lerobot"]
