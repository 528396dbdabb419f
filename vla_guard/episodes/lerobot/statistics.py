"""The statistics that LeRobot normalises a feature by."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from vla_guard.core.actions import Array

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# An episode's colours are estimated from this many frames, and this many pixels along each side.
SAMPLED_FRAMES, SAMPLED_SIDE = 8, 24


def describe(values: Array, count: int, is_image: bool = False) -> dict[str, Any]:
    """The statistics of each column of `values`, shape (rows, size), which stand for `count` frames."""
    values = values.astype(np.float64)
    figures = {
        "min": values.min(axis=0),
        "max": values.max(axis=0),
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
        **dict(zip(QUANTILES, np.quantile(values, list(QUANTILES.values()), axis=0))),
    }
    # A picture's are for each channel, from 0 to 1, and broadcast over (channel, height, width).
    if is_image:
        figures = {name: figure.reshape(-1, 1, 1) / 255 for name, figure in figures.items()}
    return {name: figure.tolist() for name, figure in figures.items()} | {"count": [count]}


def sample_pixels(frames: Sequence[bytes]) -> Array:
    """Pixels from all over these JPEG frames, as bytes of shape (pixels, 3)."""
    pixels = []
    for index in np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAMES).astype(int)):
        image = Image.open(io.BytesIO(frames[index])).convert("RGB")
        pixels.append(np.asarray(image.resize((SAMPLED_SIDE, SAMPLED_SIDE), Image.Resampling.NEAREST)))
    return np.concatenate(pixels).reshape(-1, 3)
