"""Converts a camera image in any common layout to 8-bit RGB."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

# Grey, RGB and RGBA.
CHANNEL_COUNTS = (1, 3, 4)
# Pillow's modes for floats and wide integers, which its own conversion would silently clip.
WIDE_MODES = ("F", "I")


def to_rgb_image(image: Any) -> Image.Image:
    """The image in RGB. An alpha channel is dropped, as OpenVLA's own processor drops it.

    Args:
        image: A Pillow image, or an array or tensor with its channels last or first. Its values are whole
            numbers from 0 to 255, or floats from 0 to 1.
    """
    if isinstance(image, Image.Image) and not image.mode.startswith(WIDE_MODES):
        return image.convert("RGB")
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        # numpy has no bfloat16.
        image = image.float() if image.is_floating_point() else image
    array = np.asarray(image)
    if array.dtype.kind not in "uif" or array.size == 0:
        raise InputError(
            f"An image must be a Pillow image, an array or a tensor of numbers, not {image!r:.60}."
        )
    return Image.fromarray(_as_bytes(_channels_last(array))).convert("RGB")


def _channels_last(array: Array) -> Array:
    shape = array.shape
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        return array
    if array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in CHANNEL_COUNTS:
        raise InputError(f"An image must have shape (height, width, 3) or (3, height, width), not {shape}.")
    return array[:, :, 0] if array.shape[2] == 1 else array


def _as_bytes(array: Array) -> Array:
    if array.dtype == np.uint8:
        return array
    low, high = array.min(), array.max()
    if array.dtype.kind == "f" and low >= 0 and high <= 1:
        return np.rint(array * 255.0).astype(np.uint8)
    if low >= 0 and high <= 255 and np.array_equal(array, np.rint(array)):
        return array.astype(np.uint8)
    raise InputError(
        "An image's values must be whole numbers from 0 to 255, or floats from 0 to 1. "
        f"These are {array.dtype} from {low:g} to {high:g}. Pass the camera's frame, not a normalised one."
    )
