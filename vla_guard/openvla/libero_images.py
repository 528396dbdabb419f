"""The official LIBERO image pipeline, within one grey level and without TensorFlow."""

import io
from functools import cache

import numpy as np
import simplejpeg
from PIL import Image

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

SIZE = 224
CROP_AREA = 0.9


def prepare_libero_image(raw: Array) -> Array:
    """Rotate, compress, resize and crop a frame as OpenVLA's LIBERO evaluation does.

    Args:
        raw: The simulator's `agentview_image`, upside down as it comes: uint8, shape (height, width, 3).

    Returns:
        RGB bytes, shape (224, 224, 3).
    """
    if raw.dtype != np.uint8 or raw.shape[2:] != (3,):
        raise InputError(f"A LIBERO frame must be uint8 (height, width, 3), not {raw.dtype} {raw.shape}.")
    return centre_crop(resize(jpeg_round_trip(raw[::-1, ::-1])))


def jpeg_round_trip(image: Array) -> Array:
    """Add the compression artefacts that the training images had."""
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=95, subsampling=2)
    # TensorFlow decodes with the fast integer DCT. Pillow cannot, and lands up to 15 levels away.
    return simplejpeg.decode_jpeg(encoded.getvalue(), fastdct=True, fastupsample=False)


def resize(image: Array) -> Array:
    """Antialiased Lanczos-3, with no rounding between the two axes."""
    channels = image.transpose(2, 0, 1).astype(np.float32)
    resized = _lanczos(image.shape[0]) @ channels @ _lanczos(image.shape[1]).T
    return np.rint(resized).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


@cache
def _lanczos(length: int) -> Array:
    """The matrix, shape (SIZE, length), that resizes one axis."""
    scale = length / SIZE
    centres = (np.arange(SIZE)[:, None] + 0.5) * scale
    offsets = (np.arange(length) + 0.5 - centres) / max(scale, 1)
    weights = np.sinc(offsets) * np.sinc(offsets / 3) * (np.abs(offsets) < 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def centre_crop(image: Array) -> Array:
    """The middle 90% of the area, stretched back to full size bilinearly."""
    side = np.sqrt(CROP_AREA)
    samples = (SIZE - 1) * (1 - side) / 2 + side * np.arange(SIZE)
    before = samples.astype(int)
    share = (samples - before).astype(np.float32)[:, None, None]
    values = image.astype(np.float32) / 255
    for _ in range(2):
        low, high = values[before], values[before + 1]
        values = (low + (high - low) * share).swapaxes(0, 1)
    return (values * 255.5).astype(np.uint8)
