"""An action space from its name, from a file, or from a checkpoint's statistics."""

import json
from pathlib import Path
from typing import Any

import yaml

from vla_guard.core.errors import InputError
from vla_guard.core.space import BRIDGE, LIBERO, ActionSpace

READY_MADE = {"libero": LIBERO, "bridge": BRIDGE}
MAX_BYTES = 1 << 20

# Wherever a `space=` is taken.
SpaceLike = ActionSpace | str | Path


def as_space(space: SpaceLike | None) -> ActionSpace | None:
    """The space itself, a ready-made one by name, or the one in a file.

    The file is YAML with the arguments of `ActionSpace`, or a checkpoint's `dataset_statistics.json`.
    """
    if space is None or isinstance(space, ActionSpace):
        return space
    if not isinstance(space, str | Path):
        raise InputError(f"space must be an ActionSpace, a name or a file, not a {type(space).__name__}.")
    path = Path(space)
    if path.is_file():
        return _read(path)
    if str(space).lower() not in READY_MADE:
        raise InputError(f"The action space {space} is neither a file nor one of: {', '.join(READY_MADE)}.")
    return READY_MADE[str(space).lower()]


def space_from_dict(fields: Any) -> ActionSpace:
    """The inverse of `ActionSpace.as_dict`."""
    known = ("names", "absolute", "moves", "grippers", "speeds", "assumed")
    if not isinstance(fields, dict) or "names" not in fields:
        raise InputError("An action space needs `names`, with one for each axis.")
    for name in fields:
        if name not in known:
            raise InputError(f"An action space has no field {name!r}, only: {', '.join(known[:-1])}.")
    space = ActionSpace(**fields)
    if space.assumed and (space.absolute or space.gripper_axes != [space.dof - 1]):
        raise InputError("An assumed action space is relative, with one gripper, last.")
    return space


def _read(path: Path) -> ActionSpace:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"It is larger than {MAX_BYTES >> 20} MB.")
        # YAML would read JSON's 1e-05 as text.
        content = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
        statistics = _action_statistics(content)
        return ActionSpace.from_statistics(statistics) if statistics else space_from_dict(content)
    except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} gives no action space. {cause}") from error


def _action_statistics(content: Any) -> dict[str, Any] | None:
    """A checkpoint's statistics hold "action", either at once or under their one data set's name."""
    if isinstance(content, dict) and len(content) == 1 and "action" not in content:
        (content,) = content.values()
    return content.get("action") if isinstance(content, dict) else None
