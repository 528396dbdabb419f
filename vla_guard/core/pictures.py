"""Frames as JPEG, which is how they are kept, recorded and sent to an operator."""

import io

from PIL import Image

from vla_guard.core.actions import Array


def to_jpeg(image: Array) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()
