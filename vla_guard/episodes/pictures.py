"""Frames as JPEG, which is how they are kept, recorded and sent to an operator."""

import io

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vla_guard.core.errors import InputError

QUALITY = 92


def to_jpeg(image: ArrayLike) -> bytes:
    """A grey, RGB or RGBA image of bytes, as an array or as Pillow's."""
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"An image must be uint8 of shape (height, width, 3), not {pixels.dtype} of shape {pixels.shape}."
        )
    encoded = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(encoded, "JPEG", quality=QUALITY)
    return encoded.getvalue()
