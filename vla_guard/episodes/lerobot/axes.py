"""Actions and states as named axes, whether a data set keeps each in one column or in several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.lerobot.frames import Frames
from vla_guard.episodes.lerobot.metadata import Info

# Each matches a whole column, or the beginning of one of its parts, such as `action.left_arm`.
ACTION_COLUMN = re.compile(r"actions?(?:\.(?P<part>.+))?")
STATE_COLUMN = re.compile(
    r"(?:observations?\.)?(?:states?|agent_pos)(?:\.(?P<part>.+))?"
    r"|(?:observation\.)?(?P<bare>(?:joint|gripper|ee|eef|cartesian)_pos(?:e|itions?)?)"
)


@dataclass
class Axes:
    """The actions, or the states, of every episode.

    Attributes:
        names: One for each axis. One that the data set does not name is `axis 3`, or `COLUMN.3`.
        episodes: Each of shape (steps, axes).
    """

    names: list[str]
    episodes: list[Array]

    def select(self, names: Sequence[str]) -> "Axes":
        """These axes alone, in this order."""
        chosen = [self.names.index(name) for name in names]
        return Axes(list(names), [rows[:, chosen] for rows in self.episodes])


def read_axes(pattern: re.Pattern[str], info: Info, episodes: Sequence[Frames]) -> Axes | None:
    """The whole column that `pattern` matches or, if there is none, all its parts side by side."""
    parts = {}
    for column in dict.fromkeys([*info.features, *episodes[0]]):
        match = pattern.fullmatch(column)
        if match and all(column in frames and frames[column].ndim == 2 for frames in episodes):
            parts[column] = match[match.lastgroup] if match.lastgroup else None
    whole = sorted((column for column, part in parts.items() if part is None), key=_is_not_standard)
    if not parts:
        return None

    names, tables = [], []
    for column in whole[:1] or parts:
        rows = [frames[column] for frames in episodes]
        sizes = sorted({table.shape[1] for table in rows})
        if len(sizes) > 1:
            raise InputError(f"The column {column} does not have the same size in every episode: {sizes}.")
        names += _name_axes(info.axis_names(column, sizes[0]), parts[column], sizes[0])
        tables.append(rows)
    return Axes(names, [np.hstack(columns) for columns in zip(*tables)])


def _is_not_standard(column: str) -> bool:
    return column not in ("action", "observation.state")


def _name_axes(given: list[str] | None, part: str | None, size: int) -> list[str]:
    if part is None:
        return given or [f"axis {index}" for index in range(size)]
    return [part] if size == 1 else [f"{part}.{name}" for name in given or range(size)]
