"""OpenVLA's /act format: JSON whose arrays are json-numpy objects, sent as it is or inside one string."""

import base64
import json
import math
from typing import Any, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request

from vla_guard.core.actions import Array

# A 4K colour image in base64 fits.
MAX_BODY = 40 << 20
MAX_TEXT = 500
MAX_SIDE = 8192


class Body(NamedTuple):
    """`wrapped` says that it came as {"encoded": "..."}, and that the reply must be a string too."""

    fields: dict[str, Any]
    wrapped: bool

    def text(self, name: str, required: bool = False) -> str | None:
        value = self.fields.get(name)
        if value is None and not required:
            return None
        if not isinstance(value, str) or not value.strip() or len(value) > MAX_TEXT:
            raise HTTPException(400, f"{name} must be text of 1 to {MAX_TEXT} characters.")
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
    return Body(_parse(fields["encoded"]), True) if fields.keys() == {"encoded"} else Body(fields, False)


def encode_array(array: Array) -> dict[str, Any]:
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
