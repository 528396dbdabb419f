"""LeRobot data sets, read and written without LeRobot."""

from vla_guard.episodes.lerobot.export import Export, export_lerobot
from vla_guard.episodes.lerobot.metadata import find_data_sets
from vla_guard.episodes.lerobot.reader import read_lerobot
from vla_guard.episodes.lerobot.state import State

__all__ = ["Export", "State", "export_lerobot", "find_data_sets", "read_lerobot"]
