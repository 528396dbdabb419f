"""An image and an instruction to the tensors that the network takes."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError


def prompt_for(instruction: str) -> str:
    return f"In: What action should the robot take to {instruction.lower()}?\nOut:"


class Processor:
    """Stands in for the official processor: `processor(prompt, image)` gives `predict_action` its inputs."""

    def __init__(self, tokenizer: Tokenizer, config: dict[str, Any]) -> None:
        if config["image_resize_strategy"] != "resize-naive":
            raise InputError(f"Images resized by {config['image_resize_strategy']!r} are not supported.")
        self.tokenizer = tokenizer
        self.size: int = config["input_sizes"][0][-1]
        # The file's "means" and "stds" are not what the official code applies; these rounded ones are.
        towers = config["tvf_normalize_params"]
        self._mean = torch.tensor([value for tower in towers for value in tower["mean"]])[:, None, None]
        self._std = torch.tensor([value for tower in towers for value in tower["std"]])[:, None, None]

    def __call__(self, prompt: str, image: Array | Image.Image) -> dict[str, Tensor]:
        input_ids = torch.tensor([self.tokenizer.encode(prompt).ids])
        return {
            "input_ids": input_ids,
            "attention_mask": torch.ones_like(input_ids),
            "pixel_values": self.normalise(torch.from_numpy(np.stack([self.resize(image)]))),
        }

    def encode(self, instruction: str) -> list[int]:
        return self.tokenizer.encode(prompt_for(instruction)).ids

    def resize(self, image: Array | Image.Image) -> Array:
        picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
        return np.asarray(picture.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC))

    def normalise(self, images: Tensor) -> Tensor:
        """(B, H, W, 3) bytes to (B, 6, H, W) floats, one copy for each tower, on the images' device."""
        self._mean, self._std = self._mean.to(images.device), self._std.to(images.device)
        pixels = images.permute(0, 3, 1, 2).repeat(1, 2, 1, 1).contiguous().float()
        return pixels.div_(255).sub_(self._mean).div_(self._std)
