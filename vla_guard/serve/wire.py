"""OpenVLA's /act format: JSON whose arrays are json-numpy objects, sent as it is or inside one string."""

import base64
import json
import math
from typing import Any, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request

from vla_guard.core.actions import Array
from vla_guard.core.step import ARM_STATE

# A 4K colour image in base64 fits.
MAX_BODY = 40 << 20
MAX_TEXT = 500
MAX_SIDE = 8192
MAX_SIGNALS = 32


class Body(NamedTuple):
    """A request's JSON. Each method reads one field, and refuses a wrong one with status 400.

    Attributes:
        fields: By name.
        wrapped: Whether it came as {"encoded": "..."}, so that the reply must be a string too.
        content: The bytes as they came.
    """

    fields: dict[str, Any]
    wrapped: bool
    content: bytes = b""

    def signals(self) -> dict[str, Any]:
        """The arm's state, in fields of its own, and any other signals, in the field `signals`."""
        others = self.fields.get("signals") or {}
        if not isinstance(others, dict) or len(others) > MAX_SIGNALS:
            raise HTTPException(400, f"signals must be an object with up to {MAX_SIGNALS} named arrays.")
        given = {name: self.fields.get(name) for name in ARM_STATE} | others
        return {name: decode_array(name, value) for name, value in given.items() if value is not None}

    def instruction(self) -> str:
        """It may be empty, which OpenVLA's own server takes as a task like any other."""
        return self.text("instruction", required=True, shortest=0) or ""

    def text(self, name: str, required: bool = False, shortest: int = 1) -> str | None:
        value = self.fields.get(name)
        if value is None and not required:
            return None
        if not isinstance(value, str) or len(value.strip()) < shortest or len(value) > MAX_TEXT:
            raise HTTPException(400, f"{name} must be text of {shortest} to {MAX_TEXT} characters.")
        # JSON can spell half of a surrogate pair, which is not text and would crash the tokenizer.
        return value.encode(errors="replace").decode()

    def flag(self, name: str, required: bool = False) -> bool:
        value = self.fields.get(name, None if required else False)
        if not isinstance(value, bool):
            raise HTTPException(400, f"{name} must be true or false.")
        return value

    def image(self) -> Array:
        encoded = self.fields.get("image")
        if not isinstance(encoded, dict) or encoded.get("dtype") not in ("|u1", "uint8"):
            raise HTTPException(400, "image must be a uint8 array, encoded by json-numpy.")
        shape = encoded.get("shape")
        if not (
            isinstance(shape, list)
            and len(shape) >= 2
            and shape[2:] in ([], [3], [4])
            and all(type(side) is int and 0 < side <= MAX_SIDE for side in shape)
        ):
            raise HTTPException(400, f"image must have shape (height, width, 3), at most {MAX_SIDE} a side.")
        try:
            return np.frombuffer(base64.b64decode(encoded["__numpy__"]), np.uint8).reshape(shape)
        except (KeyError, TypeError, ValueError) as error:
            raise HTTPException(400, f"image does not hold {math.prod(shape)} bytes in base64.") from error


async def read_body(request: Request) -> Body:
    too_large = HTTPException(413, f"The body is larger than {MAX_BODY >> 20} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY:
            raise too_large
    fields = _parse(content or b"{}")
    wrapped = fields.keys() == {"encoded"}
    return Body(_parse(fields["encoded"]) if wrapped else fields, wrapped, bytes(content))


def decode_array(name: str, value: Any) -> Array:
    """The numbers in the field `name`: one number, a list, or a json-numpy object."""
    try:
        if not isinstance(value, dict):
            return np.array(value, dtype=np.float64)
        dtype = np.dtype(str(value["dtype"]))
        if dtype.kind not in "fiub":
            raise TypeError(dtype)
        return np.frombuffer(base64.b64decode(value["__numpy__"]), dtype).reshape(value["shape"])
    except (KeyError, TypeError, ValueError, OverflowError, SyntaxError) as error:
        raise HTTPException(400, f"{name} must be numbers, in a list or encoded by json-numpy.") from error


def encode_array(array: Array) -> dict[str, Any]:
    """As json-numpy does."""
    return {
        "__numpy__": base64.b64encode(array.tobytes()).decode(),
        "dtype": array.dtype.str,
        "shape": array.shape,
    }


def _parse(text: Any) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise HTTPException(400, "The body is not valid JSON.") from error
    if not isinstance(fields, dict):
        raise HTTPException(400, "The body must be a JSON object.")
    return fields
