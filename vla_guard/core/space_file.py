"""An action space from its name or from a file."""

import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from vla_guard.core.errors import InputError
from vla_guard.core.presets import PRESETS
from vla_guard.core.space import ActionSpace

MAX_BYTES = 1 << 20
FIELDS = tuple(inspect.signature(ActionSpace).parameters)

# Wherever a `space=` is taken.
SpaceLike = ActionSpace | str | Path


def as_space(space: SpaceLike | None) -> ActionSpace | None:
    """The space itself, a ready-made one by name, or the one in a YAML file of `ActionSpace`'s arguments."""
    if space is None or isinstance(space, ActionSpace):
        return space
    if not isinstance(space, str | Path):
        raise InputError(f"space must be an ActionSpace, a name or a file, not a {type(space).__name__}.")
    if Path(space).is_file():
        return _read(Path(space))
    name = str(space).lower().replace("-", "_")
    if name not in PRESETS:
        raise InputError(f"The action space {space} is neither a file nor one of: {', '.join(PRESETS)}.")
    return PRESETS[name]


def how_to_declare(names: Sequence[str]) -> str:
    """What to tell a user whose axes, with these names, have no declared meaning."""
    return (
        f"Give --space (space= in Python) one of {', '.join(PRESETS)}, or this file, filled in:\n"
        f"names: {json.dumps(list(names), ensure_ascii=False)}\n"
        "absolute: TRUE_OR_FALSE  # true for targets, false for deltas or velocities\n"
        "grippers: {NAME: [OPEN, CLOSED]}  # each gripper's two commands, or {} for none\n"
        "# feedback: joints  # if this signal measures the same axes, in the same units"
    )


def space_from_dict(fields: Any) -> ActionSpace:
    """The inverse of `ActionSpace.as_dict`."""
    if not isinstance(fields, dict) or "names" not in fields:
        raise InputError("An action space needs `names`, with one for each axis.")
    for name in fields:
        if name not in FIELDS:
            raise InputError(f"An action space has no field {name!r}, only: {', '.join(FIELDS)}.")
    if "absolute" not in fields:
        raise InputError("An action space needs `absolute`: true for targets, or false for deltas.")
    return ActionSpace(**fields)


def stored_space(fields: Mapping[str, Any] | None) -> ActionSpace | None:
    """The declared space in a guard file or a run. Format 2 also stored undeclared ones, as `assumed`."""
    return None if fields is None or fields.get("assumed") else space_from_dict(fields)


def _read(path: Path) -> ActionSpace:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"It is larger than {MAX_BYTES >> 20} MB.")
        return space_from_dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} gives no action space. {cause}") from error
