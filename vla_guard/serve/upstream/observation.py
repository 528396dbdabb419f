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
# The fields in which stock clients send a state whose layout their names do not give.
STATE_FIELDS = ("state", "proprio", "qpos", "gripper_position")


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
    """Turns observations into signals. A field is read only if its name, or the user, says what it holds.

    Args:
        layout: "libero" reads the field `state` as the hand's position, its rotation and two finger
            joints. "joints" reads it as the signal `joints`. "droid" reads `gripper_position`, from 0 (open)
            to 1 (closed). "none" reads no state at all, and None only the fields that name themselves.
        feedback: The action space's. A field of that name is read as that signal.
        say: Told once of each field of state that is sent and not used.
    """

    def __init__(self, layout: str | None, feedback: str | None, say: Callable[[str], object]) -> None:
        self._layout, self._say = layout, say
        self._signal_names = [*ARM_STATE, feedback] if feedback else list(ARM_STATE)
        used = {"libero": "state", "joints": "state", "droid": "gripper_position"}.get(layout or "")
        self._unmentioned = [name for name in STATE_FIELDS if name not in (used, feedback)]

    def signals(self, fields: Mapping[str, Any], decode: Decode) -> dict[str, Any]:
        """The signals in an observation's flattened fields."""
        if self._layout == "none":
            return {}
        for name in [name for name in self._unmentioned if name in fields]:
            self._unmentioned.remove(name)
            self._say(f"The client sends `{name}`, which is not used. If it is the arm's state, see --state.")

        def field(name: str) -> Array:
            return decode(name, fields[name]).ravel()

        signals: dict[str, Any] = {}
        if "state" in fields and self._layout == "joints":
            signals["joints"] = field("state")
        if "state" in fields and self._layout == "libero":
            signals |= _libero_signals(field("state"))
        if "gripper_position" in fields and self._layout == "droid":
            signals["gripper_width"] = 1 - field("gripper_position")
        if "joint_position" in fields:
            signals.setdefault("joints", field("joint_position"))
        if "cartesian_position" in fields:
            signals["position"] = field("cartesian_position")[:3]
        return signals | {name: field(name) for name in self._signal_names if name in fields}


def _libero_signals(state: Array) -> dict[str, Any]:
    if len(state) != LIBERO_STATE_SIZE:
        raise InputError(f"LIBERO's state has 8 numbers, and this has {len(state)}. Try --state joints.")
    return {"position": state[:3], "gripper_width": state[6] - state[7]}
