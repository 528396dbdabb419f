"""The robot's state and a picture, found in an observation whose keys the policy chose."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import ARM_STATE

# From a field's name and its value on the wire to an array.
Decode = Callable[[str, Any], Array]

MAX_DEPTH = 4
# In LIBERO's state: the hand's position, its rotation, and the joint of each finger.
LIBERO_STATE_SIZE = 8
# A Panda's fingers travel 4 cm each, in opposite directions. Contacts push them a little past their limits.
FINGER_RANGE = (-0.005, 0.045)


def flatten(observation: Mapping[Any, Any], depth: int = 1) -> dict[str, Any]:
    """The fields by their last name, so that "observation/state" and a nested "state" are found alike."""
    fields: dict[str, Any] = {}
    for key, value in observation.items():
        if isinstance(value, Mapping) and array_shape(value) is None and depth < MAX_DEPTH:
            fields |= flatten(value, depth + 1)
        elif isinstance(key, str):
            fields[key.replace(".", "/").rpartition("/")[2]] = value
    return fields


def array_shape(value: Any) -> list[int] | None:
    """The shape of an array as json-numpy or openpi encodes one, or None for any other value."""
    shape = value.get("shape", value.get(b"shape")) if isinstance(value, Mapping) else None
    return list(shape) if isinstance(shape, list | tuple) else None


def find_picture(fields: Mapping[str, Any], decode: Decode) -> Array | None:
    """The first camera's image, shape (height, width, 3). A wrist camera comes last."""
    for name in sorted(fields, key=lambda name: "wrist" in name):
        shape = array_shape(fields[name]) or []
        if len(shape) != 3 or 3 not in (shape[0], shape[2]):
            continue
        image = decode(name, fields[name])
        # ALOHA's cameras come channel first.
        image = image if shape[2] == 3 else image.transpose(1, 2, 0)
        return image if image.dtype == np.uint8 else (255 * image.clip(0, 1)).astype(np.uint8)
    return None


class StateReader:
    """Turns observations into signals.

    Args:
        layout: How to read the field `state`. "libero" is the hand's position, its rotation and two finger
            joints. "joints" is any other vector. "auto" decides by the first one, and "none" reads no state.
    """

    def __init__(self, layout: str) -> None:
        self._layout = layout

    def signals(self, fields: Mapping[str, Any], decode: Decode) -> dict[str, Any]:
        if self._layout == "none":
            return {}
        signals: dict[str, Any] = {}
        if "state" in fields:
            signals = self._from_state(decode("state", fields["state"]).ravel())
        # As DROID's client names them.
        if "joint_position" in fields:
            signals["joints"] = decode("joint_position", fields["joint_position"])
        if "cartesian_position" in fields:
            signals["position"] = decode("cartesian_position", fields["cartesian_position"]).ravel()[:3]
        return signals | {name: decode(name, fields[name]) for name in ARM_STATE if name in fields}

    def _from_state(self, state: Array) -> dict[str, Any]:
        if self._layout == "auto":
            self._layout = "libero" if _looks_like_liberos(state) else "joints"
        if self._layout == "joints":
            return {"joints": state}
        if len(state) != LIBERO_STATE_SIZE:
            raise InputError(f"LIBERO's state has 8 numbers, and this has {len(state)}. Try --state joints.")
        return {"position": state[:3], "gripper_width": state[6] - state[7]}


def _looks_like_liberos(state: Array) -> bool:
    """An episode begins with the fingers apart, at equal and opposite joint positions."""
    if len(state) != LIBERO_STATE_SIZE:
        return False
    left, right = state[6], -state[7]
    lowest, highest = FINGER_RANGE
    return bool(lowest <= min(left, right) and max(left, right) <= highest and (left, right) != (0, 0))
