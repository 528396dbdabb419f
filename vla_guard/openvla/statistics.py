"""A checkpoint's action statistics, which turn tokens into the robot's units."""

from typing import Any

import numpy as np

from vla_guard.core.errors import InputError

# The name of statistics that were saved without one.
UNNAMED = "default"


def named_statistics(statistics: Any) -> dict[str, Any]:
    """Statistics by data set, as `norm_stats` holds them. OpenVLA's data loader saves one set's bare.

    Raises:
        InputError: A data set has no usable `q01` and `q99` for its actions.
    """
    if not isinstance(statistics, dict):
        raise InputError(f"Action statistics must be a mapping, not {statistics!r:.60}.")
    if isinstance(statistics.get("action"), dict) and "action" not in statistics["action"]:
        statistics = {UNNAMED: statistics}
    for name, entry in statistics.items():
        if not _is_usable(entry):
            raise InputError(
                f"The statistics of {name!r:.60} need an 'action' entry with 'q01' and 'q99', and optionally "
                "'mask': lists of finite numbers, one for each axis."
            )
    return statistics


def _is_usable(entry: Any) -> bool:
    try:
        action = entry["action"]
        table = np.array([action["q01"], action["q99"], action.get("mask", action["q01"])], dtype=float)
    except (KeyError, TypeError, ValueError):
        return False
    return table.ndim == 2 and table.size > 0 and bool(np.isfinite(table).all())
