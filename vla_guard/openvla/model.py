"""The policy: the official `predict_action`, and batches of images and instructions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.openvla.devices import free_memory
from vla_guard.openvla.drafts import Drafter
from vla_guard.openvla.fast import FastDecoder
from vla_guard.openvla.network import Network, NetworkConfig
from vla_guard.openvla.plain import TokenChooser, decode_plainly, greedy, sampler
from vla_guard.openvla.processor import Processor
from vla_guard.policies.hook import without_padding
from vla_guard.policies.tokens import (
    ActionStatistics,
    ActionTokens,
    DatasetStatistics,
    Prediction,
    read_norm_stats,
    resolve_key,
)
from vla_guard.scoring import action_entropy

# OpenVLA was trained on sequences of up to 2048 tokens, which the image and the action must fit too.
LONGEST_PROMPT = 1536
# In float32, two logits this close may swap places between decoding modes. About one action in a
# hundred has such a pair. In half precision they are too common to decode again.
NEAR_TIE = 1e-4
# Keywords of `generate` that cannot change one prompt's action.
HARMLESS_KEYWORDS = frozenset({"pad_token_id", "eos_token_id", "bos_token_id"})


class HostActions(NamedTuple):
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
    """OpenVLA, as `vla_guard.openvla.load` builds it.

    Attributes:
        processor: Turns a prompt and an image into `predict_action`'s inputs, as the official one does.
        name_or_path: The Hub id or folder that the model was loaded from.
        tokens: Which ids are actions.
        space_token: The id that ends every prompt, as it did in training.
        fast: Decodes faster than transformers does. With None, only the plain path is used.
        drafter: Guesses `predict_action`'s tokens from the earlier actions. None turns speculation off.
    """

    def __init__(self, config: NetworkConfig, processor: Processor, fast: bool = True) -> None:
        super().__init__(config)
        self.name_or_path = ""
        self.processor = processor
        self.norm_stats = {}
        self.vocab_size: int = config["text_config"]["vocab_size"] - config["pad_to_multiple_of"]
        self.tokens = ActionTokens(self.vocab_size, config["n_action_bins"])
        self.space_token = processor.space_token
        self.fast = FastDecoder(self, self.tokens) if fast else None
        self.drafter: Drafter | None = Drafter(self.tokens)

    @property
    def norm_stats(self) -> dict[str, DatasetStatistics]:
        """Action statistics by data set. As with the official class, you may assign your own."""
        return self._norm_stats

    @norm_stats.setter
    def norm_stats(self, statistics: dict[str, Any]) -> None:
        self._norm_stats = read_norm_stats(statistics)

    @property
    def decoding_mode(self) -> str:
        """How the latest action was decoded, such as "speculative compiled CUDA graph"."""
        return str(self.fast.latest.mode) if self.fast and self.fast.latest else "plain path"

    def free_gpu_memory(self) -> int | None:
        """The free memory of the model's GPU in bytes, or None if the model is on the CPU."""
        return free_memory(self.device) if self.device.type == "cuda" else None

    def get_action_stats(self, unnorm_key: str | None = None) -> ActionStatistics:
        """The statistics that scale actions under `unnorm_key`. The name is the official class's."""
        return self.norm_stats[resolve_key(self.norm_stats, unnorm_key)]["action"]

    def get_action_dim(self, unnorm_key: str | None = None) -> int:
        """The number of axes of an action under `unnorm_key`."""
        return len(self.get_action_stats(unnorm_key)["q01"])

    def predict_action(self, input_ids: Tensor, unnorm_key: str | None = None, **kwargs: Any) -> Array:
        """One action, shape (axes,), as the official class returns it. See `predict_with_entropy`."""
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
        **others: Any,
    ) -> Prediction:
        """One action with the entropy of each of its tokens.

        Args:
            input_ids: The prompt, shape (1, length).
            unnorm_key: The data set whose statistics scale the action. Needed if there are several.
            pixel_values: Shape (1, 6, size, size), from the processor.
            attention_mask: Shape (1, length). The ids at which it is 0 are left out.
            use_cache: False runs the whole sequence again for each token, on the plain path.
            do_sample: Whether to sample each token, on the plain path, instead of taking the likeliest.
            temperature: Divides the logits before sampling. The entropies are those of the undivided logits.
            top_k: Sampling keeps this many of the likeliest tokens, or all if it is 0.
            top_p: Sampling keeps the likeliest tokens that together have this probability.
            features: Whether to fill `Prediction.features`.
            others: Keywords of transformers' `generate`. Any that would change the action is refused.
        """
        if pixel_values is None:
            raise InputError("predict_action needs pixel_values: without them the model would act blind.")
        stats = self.get_action_stats(unnorm_key)
        dof = len(stats["q01"])
        _check_keywords(others, dof)
        prompt = _unpadded_prompt(input_ids, attention_mask)
        choose = sampler(temperature, top_k, top_p) if do_sample else greedy
        decoded = self.decode(
            [prompt], pixel_values, dof, choose, use_cache, features=features, drafters=[self.drafter]
        )
        return self._prediction(decoded, 0, stats)

    def act(
        self,
        images: Sequence[Any],
        instructions: Sequence[str],
        unnorm_key: str | None = None,
        *,
        features: bool = False,
        drafters: Sequence[Drafter | None] = (),
    ) -> list[Prediction]:
        """A prediction for each image and its instruction, all in one batch.

        Args:
            images: The cameras' frames, each in any form that `images.to_rgb_image` takes.
            instructions: One for each image, without the prompt around it.
            unnorm_key: The data set whose statistics scale the actions. Needed if there are several.
            features: Whether to fill `Prediction.features`.
            drafters: For each image, its robot's result of `new_drafter`. A batch of one image is then
                decoded speculatively. Without drafters, no call affects the next.
        """
        if isinstance(instructions, str) or not isinstance(images, Sequence | np.ndarray | Tensor):
            raise InputError("act takes a list of images and a list of instructions.")
        if len(images) != len(instructions):
            raise InputError(f"act got {len(images)} images for {len(instructions)} instructions.")
        stats = self.get_action_stats(unnorm_key)
        if not len(images):
            return []
        prompts = [self.processor.encode(instruction) for instruction in instructions]
        resized = torch.from_numpy(np.stack([self.processor.resize(image) for image in images]))
        pixel_values = self.processor.normalise(resized.to(self.device))
        decoded = self.decode(prompts, pixel_values, len(stats["q01"]), features=features, drafters=drafters)
        return [self._prediction(decoded, row, stats) for row in range(len(prompts))]

    def reset_fast_path(self) -> FastDecoder:
        """Drop every graph, and try every fast mode again. Call it after replacing a weight's tensor."""
        self.fast = FastDecoder(self, self.tokens)
        return self.fast

    def new_drafter(self) -> Drafter | None:
        """A drafter for one more robot or episode, to pass to `act`. None if speculation is off."""
        return None if self.drafter is None else Drafter(self.tokens)

    def warm_up(self, batch_size: int = 1) -> int:
        """Compile, capture and check the fast path now, so that no robot waits for that later.

        Args:
            batch_size: The most images that `act` will be given at once.

        Returns:
            The batch size that the GPU's memory allows, at most `batch_size`. Larger batches run in parts.
        """
        fast = self.fast
        if fast is None or not self.norm_stats:
            return batch_size
        if batch_size > 1:
            fast.batch_limit = batch_size
        with _inference(self.device):
            for dof in {self.get_action_dim(key) for key in self.norm_stats}:
                fast.prepare(batch_size, dof, speculate=self.drafter is not None)
        return min(batch_size, fast.batch_limit or batch_size)

    def decode(
        self,
        prompts: list[list[int]],
        pixel_values: Tensor,
        dof: int = 7,
        choose: TokenChooser = greedy,
        use_cache: bool = True,
        *,
        features: bool = False,
        drafters: Sequence[Drafter | None] = (),
    ) -> HostActions:
        """An action of `dof` tokens for each prompt and image, with its logits.

        Args:
            prompts: Each row's token ids, with no padding.
            pixel_values: Shape (rows, 6, size, size).
            dof: The number of axes.
            choose: Picks each token. Any but `greedy` takes the plain path.
            use_cache: False runs the whole sequence again for each token, on the plain path.
            features: Whether to return the last hidden state too.
            drafters: One for each row, or none. Each learns its row's action.
        """
        self._check_inputs(prompts, pixel_values)
        prompts = [ids if ids[-1] == self.space_token else [*ids, self.space_token] for ids in prompts]
        lone_drafter = drafters[0] if drafters and len(prompts) == 1 else None
        with _inference(self.device):
            pixel_values = pixel_values.to(self.device, self.dtype)
            run = partial(self._decode_on_device, prompts, pixel_values, dof, choose, use_cache)
            decoded = self._to_host(run(lone_drafter), features)
            # Read once, since another thread's call may clear it.
            runner = self.fast.latest if self.fast else None
            speculated = runner is not None and runner.mode.speculative
            if speculated and self.dtype.itemsize >= 4 and _has_near_tie(decoded.logits):
                # Rounding decides a near tie and depends on the guesses, so decode again without them.
                decoded = self._to_host(run(None), features)
        for drafter, action in zip(drafters, decoded.ids.tolist()):
            if drafter is not None:
                drafter.learn(action)
        return decoded

    def _decode_on_device(
        self,
        prompts: list[list[int]],
        pixel_values: Tensor,
        dof: int,
        choose: TokenChooser,
        use_cache: bool,
        drafter: Drafter | None,
    ) -> Tensor:
        if self.fast and use_cache and choose is greedy:
            packed = self.fast(prompts, pixel_values, dof, drafter)
            if packed is not None:
                return packed
        elif self.fast:
            self.fast.latest = None
        rows = [
            decode_plainly(self, prompt, image, dof, self.tokens, choose, use_cache)
            for prompt, image in zip(prompts, pixel_values)
        ]
        return torch.stack(rows)

    def _to_host(self, packed: Tensor, features: bool) -> HostActions:
        bins = self.tokens.bins
        on_host = (packed if features else packed[..., : bins + 1]).cpu().numpy()
        return HostActions(
            ids=on_host[..., bins].astype(np.int64),
            logits=on_host[..., :bins],
            features=on_host[..., bins + 1 :].mean(axis=1) if features else None,
        )

    def _check_inputs(self, prompts: list[list[int]], pixel_values: Tensor) -> None:
        shape = (len(prompts), 6, self.image_size, self.image_size)
        if not (isinstance(pixel_values, Tensor) and pixel_values.is_floating_point()):
            raise InputError("pixel_values must be a tensor of floats, as the processor gives it.")
        if pixel_values.shape != shape:
            raise InputError(f"pixel_values must have shape {shape}, not {tuple(pixel_values.shape)}.")
        known_ids = self.language_model.config.vocab_size
        for prompt in prompts:
            if not 0 < len(prompt) <= LONGEST_PROMPT:
                raise InputError(f"A prompt must have 1 to {LONGEST_PROMPT} tokens, not {len(prompt)}.")
            # On a GPU, an id with no embedding would end the whole process's use of CUDA.
            if min(prompt) < 0 or max(prompt) >= known_ids:
                raise InputError(
                    f"The prompt has ids from {min(prompt)} to {max(prompt)}, and this model knows 0 to "
                    f"{known_ids - 1}. Use its own processor, not another model's."
                )

    def _prediction(self, decoded: HostActions, row: int, stats: ActionStatistics) -> Prediction:
        return Prediction(
            action=self.tokens.decode(decoded.ids[row], stats),
            entropy=action_entropy(decoded.logits[row]),
            fault=self.tokens.fault(decoded.ids[row].tolist()),
            features=None if decoded.features is None else decoded.features[row],
        )


@contextmanager
def _inference(device: torch.device) -> Iterator[None]:
    """Override the caller's autograd and autocast modes, since graphs and their buffers outlive the call."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def _has_near_tie(logits: Array) -> bool:
    best_two = np.partition(logits, -2, axis=-1)[..., -2:]
    return bool((best_two[..., 1] - best_two[..., 0] < NEAR_TIE).any())


def _check_keywords(keywords: dict[str, Any], dof: int) -> None:
    fixed = {"max_new_tokens": dof, "min_new_tokens": dof, "num_beams": 1, "num_return_sequences": 1}
    for name, value in keywords.items():
        if name in HARMLESS_KEYWORDS:
            continue
        if name not in fixed:
            raise InputError(f"predict_action does not support {name}={value!r:.60}. Leave it out.")
        if value != fixed[name]:
            raise InputError(f"{name} can only be {fixed[name]} for an action of {dof} tokens, not {value}.")


def _unpadded_prompt(input_ids: Tensor, attention_mask: Tensor | None) -> list[int]:
    if not isinstance(input_ids, Tensor) or input_ids.is_floating_point():
        raise InputError(
            "input_ids must be a tensor of integers: predict_action(**processor(prompt, image))."
        )
    if input_ids.ndim != 2 or len(input_ids) != 1:
        raise InputError(f"input_ids must be (1, length), not {tuple(input_ids.shape)}. Batch with act().")
    return without_padding(input_ids, attention_mask)[0].tolist()
