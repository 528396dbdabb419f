"""LeRobot data sets, read and written without LeRobot."""

from vla_guard.episodes.lerobot.export import Export, export_lerobot
from vla_guard.episodes.lerobot.metadata import is_lerobot
from vla_guard.episodes.lerobot.outcomes import Outcomes
from vla_guard.episodes.lerobot.reader import read_lerobot

__all__ = ["Export", "Outcomes", "export_lerobot", "is_lerobot", "read_lerobot"]
