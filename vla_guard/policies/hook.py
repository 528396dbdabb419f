"""Reads the action-token logits out of an unmodified OpenVLA while it predicts."""

import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.policies.identity import output_head
from vla_guard.policies.tokens import ActionTokens, Prediction
from vla_guard.scoring.entropy import action_entropy, tensor_entropy

OFT_REFUSAL = (
    "OpenVLA-OFT is not supported: its regression head, not the token logits, makes the action, so their "
    "entropy means nothing. Calibrate with --no-entropy and pass each action to guard.update(action=...)."
)
# A forward pass over more positions than this had the image in it.
IMAGE_PATCHES = 256


class LogitHook:
    """Gives OpenVLA's official class a `predict_with_entropy`, through forward hooks.

    The hooks are attached for the length of one call, so between calls the model is untouched.
    """

    def __init__(self, model: Any) -> None:
        if "action_head" in inspect.signature(model.predict_action).parameters:
            raise InputError(OFT_REFUSAL)
        self._model = model
        bins = getattr(getattr(model, "config", None), "n_action_bins", ActionTokens.bins)
        self._tokens = ActionTokens(getattr(model, "vocab_size", ActionTokens.end), bins)

    def predict_with_entropy(self, *args: Any, features: bool = False, **kwargs: Any) -> Prediction:
        """The model's `predict_action`, with the entropies and, if asked for, the features."""
        if kwargs.get("action_head") is not None:
            raise InputError(OFT_REFUSAL)
        args, kwargs = _without_mask(args, kwargs)
        call = _CallRecord(features)
        with ExitStack() as attached:
            attached.enter_context(output_head(self._model).register_forward_hook(call.on_logits))
            if hasattr(self._model, "vision_backbone"):
                attached.enter_context(self._model.vision_backbone.register_forward_hook(call.on_image))
            generated = attached.enter_context(_generated_ids(self._model))
            action = self._model.predict_action(*args, **kwargs)
        if isinstance(action, tuple):
            raise InputError(OFT_REFUSAL)
        fault = _call_fault(len(call.rows), call.sequences, len(action), call.saw_image)
        if fault:
            return Prediction(action, None, fault)
        ids = generated[-1][0, -len(action) :] if generated else torch.stack(call.rows).argmax(dim=1)
        entropy, fault = entropy_and_fault(call.rows, ids, self._tokens)
        mean_state = torch.stack(call.states).float().mean(dim=0).cpu().numpy() if features else None
        return Prediction(action, entropy, fault, mean_state)


class _CallRecord:
    """What the hooks see during one `predict_action`.

    Attributes:
        rows: For each call of the output head, the last position's logits.
        states: The head's input at that position, if features were asked for.
        sequences: The batch size that the head ran on.
        saw_image: Whether the image went through the model.
    """

    def __init__(self, features: bool) -> None:
        self.rows: list[Tensor] = []
        self.states: list[Tensor] = []
        self.sequences = 1
        self.saw_image = False
        self._features = features

    def on_logits(self, module: Any, inputs: Any, logits: Tensor) -> None:
        self.sequences, positions, _ = logits.shape
        self.saw_image |= positions > IMAGE_PATCHES
        # A view would keep the whole prefill's logits alive, and show later edits to them.
        self.rows.append(logits.detach()[0, -1].clone())
        if self._features:
            self.states.append(inputs[0].detach()[0, -1].clone())

    def on_image(self, module: Any, inputs: Any, patches: Tensor) -> None:
        self.saw_image = True


def entropy_and_fault(rows: list[Tensor], ids: Tensor, tokens: ActionTokens) -> tuple[Array, str | None]:
    """The entropies and any fault in the chosen tokens, in one copy to the host.

    Args:
        rows: For each axis, the logits of the whole vocabulary.
        ids: The chosen tokens, shape (axes,).
        tokens: Which ids are actions.

    Returns:
        Nats for each axis, shape (axes,), and the result of `ActionTokens.fault`.
    """
    bins, dof = slice(tokens.start, tokens.end), len(rows)
    logits = torch.stack([row[bins] for row in rows])
    # float32 holds the ids exactly.
    on_host = torch.cat([tensor_entropy(logits), ids.to(logits.device, torch.float32)]).cpu().tolist()
    nats, chosen = on_host[:dof], on_host[dof:]
    # A bin masked with -inf also gives NaN here. The slower `action_entropy` tells it from a real NaN.
    entropy = action_entropy(logits) if math.isnan(sum(nats)) else np.array(nats)
    return entropy, tokens.fault(chosen)


def _without_mask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call with no attention mask, and with the ids that it hid left out.

    The official `predict_action` appends a token to the prompt, but not to the mask. That is harmless on some
    releases of transformers. On 4.53 it silently gives wrong logits, and with eager attention it crashes.
    """
    kwargs = dict(kwargs)
    input_ids = args[0] if args else kwargs.get("input_ids")
    if not isinstance(input_ids, Tensor) or input_ids.shape[:-1] != (1,):
        return args, kwargs
    input_ids = without_padding(input_ids, kwargs.pop("attention_mask", None))
    if args:
        return (input_ids, *args[1:]), kwargs
    return args, kwargs | {"input_ids": input_ids}


def without_padding(input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """One prompt, shape (1, length), without the ids at which the mask is 0."""
    if attention_mask is None or attention_mask.all():
        return input_ids
    # Users who append the space token themselves often leave the mask one short.
    hidden = {place for place, real in enumerate(attention_mask[0].tolist()) if not real}
    return input_ids[:, [place for place in range(input_ids.shape[1]) if place not in hidden]]


def _call_fault(calls: int, sequences: int, dof: int, saw_image: bool) -> str | None:
    """What was wrong with a `predict_action` that should run the output head once for each axis."""
    if not calls:
        return "the hook never fired, so the action did not come from the model's output head"
    if not saw_image:
        return "the model never saw the image: pixel_values is missing, or transformers is 4.54 or later"
    if calls < dof:
        return f"the model ended early, after {calls} of {dof} tokens, and prompt tokens became actions"
    if calls > dof or sequences > 1:
        return f"the output head ran {calls} times on {sequences} sequences, not {dof} times on one"
    return None


@contextmanager
def _generated_ids(model: Any) -> Iterator[list[Tensor]]:
    """Collects what `generate` returns, because a sampled token is not the logits' argmax."""
    generated: list[Tensor] = []
    # Under PEFT, `predict_action` belongs to the inner model, and calls that one's `generate`.
    owner = getattr(model.predict_action, "__self__", model)
    if not hasattr(owner, "generate"):
        yield generated
        return
    generate, was_patched = owner.generate, "generate" in vars(owner)

    def recording(*args: Any, **kwargs: Any) -> Any:
        generated.append(generate(*args, **kwargs))
        return generated[-1]

    owner.generate = recording
    try:
        yield generated
    finally:
        if was_patched:
            owner.generate = generate
        else:
            del owner.generate
