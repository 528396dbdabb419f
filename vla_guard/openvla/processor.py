"""An image and an instruction to the tensors that the network takes."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from transformers import BatchFeature

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.openvla.images import to_rgb_image

START_PIECE = "<s>"
# The lone space that ends every prompt, as it did in training.
SPACE_PIECE = "▁"


def prompt_for(instruction: str) -> str:
    """The prompt that OpenVLA was trained on."""
    return f"In: What action should the robot take to {instruction.lower()}?\nOut:"


class Processor:
    """Stands in for the official processor: `processor(prompt, image)` gives `predict_action` its inputs.

    Args:
        tokenizer: The checkpoint's `tokenizer.json`.
        config: Its `preprocessor_config.json`.
    """

    def __init__(self, tokenizer: Tokenizer, config: dict[str, Any]) -> None:
        if config["image_resize_strategy"] != "resize-naive":
            raise InputError(
                f"image_resize_strategy is {config['image_resize_strategy']!r}, and only 'resize-naive' is "
                "supported. Load this checkpoint with OpenVLA's official class."
            )
        if set(config.get("interpolations", [])) - {"bicubic"}:
            raise InputError(f"interpolations is {config['interpolations']}, and only bicubic is supported.")
        start, space = tokenizer.token_to_id(START_PIECE), tokenizer.token_to_id(SPACE_PIECE)
        if start is None or space is None:
            raise InputError("tokenizer.json is not Llama's, which OpenVLA's prompt is written for.")
        self.start_token: int = start
        self.space_token: int = space
        # A saved tokenizer remembers how it was last called. The official one forgets that at each call.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.size: int = config["input_sizes"][0][-1]
        # Where the file has these rounded values, the official code applies them, not "means" and "stds".
        towers = config.get("tvf_normalize_params") or [
            {"mean": mean, "std": std} for mean, std in zip(config["means"], config["stds"])
        ]
        self._mean = torch.tensor([value for tower in towers for value in tower["mean"]])[:, None, None]
        self._std = torch.tensor([value for tower in towers for value in tower["std"]])[:, None, None]

    def __call__(
        self,
        text: str | list[str],
        images: Any,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """The official call, for one prompt and one image. Either may come in a list of one.

        Args:
            text: The whole prompt, as `prompt_for` makes it.
            images: The camera's frame, in any form that `images.to_rgb_image` takes.
            padding: Has no effect, since the model leaves padding out.
            truncation: If set, a prompt over `max_length` is refused, since cutting it would break it.
            max_length: In tokens. It is read only with `truncation`.
            return_tensors: Only "pt" is supported.

        Returns:
            `input_ids` and `attention_mask`, shape (1, length), and `pixel_values`, shape (1, 6, size, size).
        """
        prompt, image = _only_one(text), _only_one(images)
        if not isinstance(prompt, str):
            raise InputError("The prompt comes first, as text: processor(prompt, image).")
        if return_tensors != "pt":
            raise InputError(f"return_tensors is {return_tensors!r}, but the model takes only 'pt'.")
        ids = self._tokenize(prompt)
        if truncation and max_length is not None and len(ids) > max_length:
            raise InputError(f"Cutting the prompt to max_length={max_length} would lose its ending, 'Out:'.")
        input_ids = torch.tensor([ids])
        pixel_values = self.normalise(torch.from_numpy(np.stack([self.resize(image)])))
        return BatchFeature(
            {
                "input_ids": input_ids,
                "attention_mask": torch.ones_like(input_ids),
                "pixel_values": pixel_values,
            }
        )

    def encode(self, instruction: str) -> list[int]:
        """The ids of the prompt for `instruction`."""
        if not isinstance(instruction, str):
            raise InputError(f"An instruction must be text, not {instruction!r:.60}.")
        return self._tokenize(prompt_for(instruction))

    def resize(self, image: Any) -> Array:
        """RGB bytes of shape (size, size, 3). As in the official code, the aspect ratio is not kept."""
        return np.asarray(to_rgb_image(image).resize((self.size, self.size), Image.Resampling.BICUBIC))

    def normalise(self, images: Tensor) -> Tensor:
        """Bytes (rows, size, size, 3) to floats (rows, 6, size, size): a normalised copy for each tower."""
        pixels = images.permute(0, 3, 1, 2).repeat(1, 2, 1, 1).contiguous().float()
        return pixels.div_(255).sub_(self._mean.to(images.device)).div_(self._std.to(images.device))

    def _tokenize(self, prompt: str) -> list[int]:
        # The image goes in after the start token, which not every saved tokenizer would add.
        return [self.start_token, *self.tokenizer.encode(prompt, add_special_tokens=False).ids]


def _only_one(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(given) != 1:
        raise InputError(f"The processor takes one prompt and one image, not {len(given)}. Batch with act().")
    return given[0]
