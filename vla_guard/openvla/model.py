"""The policy: the official `predict_action`, and batches of images and instructions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.openvla.fast import FastDecoder
from vla_guard.openvla.network import Network
from vla_guard.openvla.plain import Choose, decode_plainly, greedy, sampler
from vla_guard.openvla.processor import Processor
from vla_guard.policies.tokens import ActionTokens, Prediction, resolve_key
from vla_guard.scoring import action_entropy


class Decoded(NamedTuple):
    """A batch of actions as tokens, on the host.

    Attributes:
        ids: The chosen tokens, shape (rows, axes).
        logits: The action bins' logits, shape (rows, axes, bins).
        features: The output head's input, averaged over the axes, shape (rows, width). None unless asked for.
    """

    ids: Array
    logits: Array
    features: Array | None


class OpenVLA(Network):
    """Build one with `vla_guard.openvla.load`. `space_token` ends every prompt, as it did in training."""

    processor: Processor

    def __init__(self, config: dict[str, Any], space_token: int = 29871, fast: bool = True) -> None:
        super().__init__(config)
        self.name_or_path = ""
        self.norm_stats: dict[str, Any] = config.get("norm_stats") or {}
        self.vocab_size: int = config["text_config"]["vocab_size"] - config["pad_to_multiple_of"]
        self.tokens = ActionTokens(self.vocab_size, config["n_action_bins"])
        self.space_token = space_token
        self.fast = FastDecoder(self, self.tokens, config["image_sizes"][0]) if fast else None

    @property
    def device(self) -> torch.device:
        return self.projector.fc1.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.projector.fc1.weight.dtype

    def free_gpu_memory(self) -> int | None:
        """In bytes, or None on the CPU."""
        return torch.cuda.mem_get_info(self.device)[0] if self.device.type == "cuda" else None

    def get_action_stats(self, unnorm_key: str | None = None) -> dict[str, Any]:
        return self.norm_stats[resolve_key(self.norm_stats, unnorm_key)]["action"]

    def get_action_dim(self, unnorm_key: str | None = None) -> int:
        return len(self.get_action_stats(unnorm_key)["q01"])

    def predict_action(self, input_ids: Tensor, unnorm_key: str | None = None, **kwargs: Any) -> Array:
        """The official call. See `predict_with_entropy` for the keywords."""
        return self.predict_with_entropy(input_ids, unnorm_key, **kwargs).action

    def predict_with_entropy(
        self,
        input_ids: Tensor,
        unnorm_key: str | None = None,
        *,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        use_cache: bool = True,
        do_sample: bool = False,
        temperature: float = 1.0,
        top_k: int = 50,
        top_p: float = 1.0,
        features: bool = False,
    ) -> Prediction:
        if pixel_values is None:
            raise InputError("predict_action needs pixel_values: without them the model would act blind.")
        if input_ids.ndim != 2 or len(input_ids) != 1:
            raise InputError(
                f"input_ids must be (1, length), not {tuple(input_ids.shape)}. Batch with act()."
            )
        prompt = input_ids[0].tolist()
        if attention_mask is not None and 0 in (mask := attention_mask[0].tolist()):
            prompt = [token for token, real in zip(prompt, mask) if real]
        stats = self.get_action_stats(unnorm_key)
        choose = sampler(temperature, top_k, top_p) if do_sample else greedy
        decoded = self.decode([prompt], pixel_values, len(stats["q01"]), choose, use_cache, features=features)
        return self._prediction(decoded, 0, stats)

    def act(
        self,
        images: Sequence[Array],
        instructions: Sequence[str],
        unnorm_key: str | None = None,
        *,
        features: bool = False,
    ) -> list[Prediction]:
        """A prediction for each RGB image and its instruction, all in one forward pass."""
        stats = self.get_action_stats(unnorm_key)
        resized = torch.from_numpy(np.stack([self.processor.resize(image) for image in images]))
        prompts = [self.processor.encode(instruction) for instruction in instructions]
        pixel_values = self.processor.normalise(resized.to(self.device))
        decoded = self.decode(prompts, pixel_values, len(stats["q01"]), features=features)
        return [self._prediction(decoded, row, stats) for row in range(len(prompts))]

    @torch.no_grad()
    def decode(
        self,
        prompts: list[list[int]],
        pixel_values: Tensor,
        dof: int = 7,
        choose: Choose = greedy,
        use_cache: bool = True,
        *,
        features: bool = False,
    ) -> Decoded:
        """An action's tokens for each prompt and image, in one copy to the host."""
        if pixel_values.ndim != 4 or pixel_values.shape[:2] != (len(prompts), 6):
            raise InputError(
                f"pixel_values must be ({len(prompts)}, 6, H, W), not {tuple(pixel_values.shape)}."
            )
        prompts = [ids if ids[-1] == self.space_token else [*ids, self.space_token] for ids in prompts]
        pixel_values = pixel_values.to(self.device, self.dtype)
        packed = (
            self.fast(prompts, pixel_values, dof) if self.fast and use_cache and choose is greedy else None
        )
        if packed is None:
            rows = zip(prompts, pixel_values)
            packed = torch.stack(
                [decode_plainly(self, *row, dof, self.tokens, choose, use_cache) for row in rows]
            )
        bins = self.tokens.bins
        on_host = (packed if features else packed[..., : bins + 1]).cpu().numpy()
        return Decoded(
            ids=on_host[..., bins].astype(np.int64),
            logits=on_host[..., :bins],
            features=on_host[..., bins + 1 :].mean(axis=1) if features else None,
        )

    def _prediction(self, decoded: Decoded, row: int, stats: dict[str, Any]) -> Prediction:
        return Prediction(
            action=self.tokens.decode(decoded.ids[row], stats),
            entropy=action_entropy(decoded.logits[row]),
            fault=self.tokens.fault(decoded.ids[row].tolist()),
            features=None if decoded.features is None else decoded.features[row],
        )
