"""The columns that a signal has in a table."""

import re
from collections import defaultdict
from collections.abc import Iterable

from vla_guard.core.step import RESERVED_NAMES

POSITION_COLUMNS = ["eef_x", "eef_y", "eef_z"]
NUMBERED_COLUMN = re.compile(r"([a-z][a-z0-9_]*)_(0|[1-9]\d*)")


def columns_for(signal: str, size: int) -> list[str]:
    """`eef_x`, `eef_y` and `eef_z` for one hand, `gripper_width` for one gripper, and else `NAME_0`..."""
    if (signal, size) == ("position", 3):
        return POSITION_COLUMNS
    if (signal, size) == ("gripper_width", 1):
        return [signal]
    return [f"{signal}_{index}" for index in range(size)]


def find_signals(columns: Iterable[str]) -> dict[str, list[str]]:
    """The signals that these columns hold in full, each with its columns in order."""
    present = dict.fromkeys(columns)
    sizes: dict[str, int] = defaultdict(int)
    for column in present:
        numbered = NUMBERED_COLUMN.fullmatch(column)
        if numbered and numbered[1] not in RESERVED_NAMES:
            sizes[numbered[1]] += 1
    candidates = [(signal, [f"{signal}_{index}" for index in range(size)]) for signal, size in sizes.items()]
    candidates += [("position", POSITION_COLUMNS), ("gripper_width", ["gripper_width"])]
    return {signal: names for signal, names in candidates if all(name in present for name in names)}
