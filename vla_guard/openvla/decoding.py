"""Greedy decoding of a batch over a fixed-size KV cache.

Shapes never depend on values and nothing is read back to the host, so a whole action can be
captured as one CUDA graph. Prompts are padded on the right, which leaves the prefill purely causal;
the generated tokens then go into the slots after the padding, which a mask hides from them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from vla_guard.openvla.network import Network
from vla_guard.policies.tokens import ActionTokens

# The fused attention kernels want a mask whose width is a multiple of this.
SLOT_MULTIPLE = 16


class Batch(NamedTuple):
    """Prompts and images on the model's device.

    Attributes:
        input_ids: Shape (rows, width), padded on the right.
        lengths: How many of each row's ids are real, shape (rows,).
        pixel_values: Shape (rows, 6, size, size).
    """

    input_ids: Tensor
    lengths: Tensor
    pixel_values: Tensor


class DeviceActions(NamedTuple):
    """A batch of decoded actions, still on the model's device.

    Attributes:
        packed: Shape (rows, axes, bins + 1 + the Llama's width). The action bins' logits, the chosen id
            and the last hidden state, side by side, so that one copy takes them all to the host.
        keys: The first layer's keys for the padded prompt, then for each token that was fed back, averaged
            over the heads. Shape (rows, tokens, head width). The self-check reads them.
    """

    packed: Tensor
    keys: Tensor


def make_batch(prompts: list[list[int]], pixel_values: Tensor, rows: int, width: int) -> Batch:
    """Pad each prompt to `width` ids, and the batch to `rows` by repeating its first row."""
    spare = rows - len(prompts)
    if spare:
        prompts = prompts + prompts[:1] * spare
        pixel_values = torch.cat([pixel_values, pixel_values[:1].expand(spare, -1, -1, -1)])
    padded = [prompt + [0] * (width - len(prompt)) for prompt in prompts]
    return Batch(
        input_ids=torch.tensor(padded, device=pixel_values.device),
        lengths=torch.tensor([len(prompt) for prompt in prompts], device=pixel_values.device),
        pixel_values=pixel_values,
    )


def run_layer(
    layer: Any, hidden: Tensor, cos: Tensor, sin: Tensor, cache: Tensor, slots: Tensor, mask: Tensor | None
) -> Tensor:
    """One Llama layer, which writes its keys and values to `slots`. No `mask` means causal attention."""
    attention = layer.self_attn
    rows, length, _ = hidden.shape
    normed = layer.input_layernorm(hidden)
    query, key, value = (
        project(normed).view(rows, length, -1, attention.head_dim).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    query, key = apply_rotary_pos_emb(query, key, cos, sin)
    cache.index_copy_(3, slots, torch.stack([key, value]))
    if mask is None:
        mixed = scaled_dot_product_attention(query, key, value, is_causal=True)
    else:
        mixed = scaled_dot_product_attention(query, cache[0], cache[1], mask)
    hidden = hidden + attention.o_proj(mixed.transpose(1, 2).flatten(2))
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


@dataclass
class CachedLlama:
    """The Llama's layers over one batch's KV cache.

    Attributes:
        layer_fn: `run_layer`, or a compiled form of it.
        caches: For each layer its keys and values, shape (2, rows, heads, slots, head width).
        slots: The indices of the cache's slots, from 0. A slot holds one token.
        prompt_slots: How many slots the prompt takes, with the image and the padding.
        lengths: How many of those are real in each row, shape (rows, 1).
    """

    network: Network
    layer_fn: Callable[..., Tensor]
    caches: list[Tensor]
    slots: Tensor
    prompt_slots: int
    lengths: Tensor

    @classmethod
    def for_prompt(
        cls, network: Network, layer_fn: Callable[..., Tensor], batch: Batch, embeds: Tensor, room: int
    ) -> "CachedLlama":
        """An empty cache that fits `embeds`, the embedded `batch`, and `room` more tokens."""
        llama = network.language_model.model
        rows, prompt_slots, _ = embeds.shape
        slots = torch.arange(round_up(prompt_slots + room, SLOT_MULTIPLE), device=embeds.device)
        shape = (2, rows, llama.config.num_key_value_heads, len(slots), llama.layers[0].self_attn.head_dim)
        # Zeros, since a NaN in a slot spoils the result even behind the mask.
        caches = [embeds.new_zeros(shape) for _ in llama.layers]
        patches = prompt_slots - batch.input_ids.shape[1]
        return cls(network, layer_fn, caches, slots, prompt_slots, batch.lengths[:, None] + patches)

    def in_prompt(self) -> Tensor:
        """Booleans of shape (rows, slots): which slots hold each row's own prompt, padding left out."""
        return self.slots < self.lengths

    def run(self, hidden: Tensor, positions: Tensor, first_slot: int, visible: Tensor | None) -> Tensor:
        """One forward pass through every layer.

        Args:
            hidden: The new tokens' embeddings, shape (rows, tokens, width).
            positions: Their places in the unpadded sequence, shape (rows or 1, tokens).
            first_slot: Where in the cache they go.
            visible: The slots that each may attend to, shape (rows, tokens, slots). None means causal.
        """
        llama = self.network.language_model.model
        # transformers has moved the rotary embedding from each layer's attention to the model.
        rotary = getattr(llama, "rotary_emb", None) or llama.layers[0].self_attn.rotary_emb
        cos, sin = rotary(hidden, positions)
        written = self.slots[first_slot : first_slot + hidden.shape[1]]
        mask = None if visible is None else torch.where(visible[:, None], 0.0, -torch.inf).to(hidden.dtype)
        for layer, cache in zip(llama.layers, self.caches):
            hidden = self.layer_fn(layer, hidden, cos, sin, cache, written, mask)
        return hidden

    def end_of_prompt(self, hidden: Tensor) -> Tensor:
        """From the prefill's result, each row's state at its last real token: (rows, 1, width)."""
        return hidden.take_along_dim(self.lengths[:, None] - 1, dim=1)

    def first_keys(self) -> Tensor:
        """The first layer's keys, averaged over the heads: (rows, slots, head width)."""
        return self.caches[0][0].mean(dim=1)


def decode(
    network: Network,
    batch: Batch,
    dof: int,
    tokens: ActionTokens,
    layer_fn: Callable[..., Tensor] = run_layer,
) -> DeviceActions:
    """An action of `dof` tokens for each row, in `dof` forward passes."""
    embed_tokens = network.language_model.get_input_embeddings()
    embeds = network.embed(batch.input_ids, batch.pixel_values)
    llama = CachedLlama.for_prompt(network, layer_fn, batch, embeds, room=dof - 1)
    hidden = llama.run(embeds, llama.slots[None, : llama.prompt_slots], first_slot=0, visible=None)
    chosen, packed = choose_greedily(network, llama.end_of_prompt(hidden), tokens)
    action = [packed]
    for axis in range(dof - 1):
        slot = llama.prompt_slots + axis
        in_action = (llama.slots >= llama.prompt_slots) & (llama.slots <= slot)
        visible = (llama.in_prompt() | in_action)[:, None]
        hidden = llama.run(embed_tokens(chosen), llama.lengths + axis, slot, visible)
        chosen, packed = choose_greedily(network, hidden, tokens)
        action.append(packed)
    return DeviceActions(torch.cat(action, dim=1), llama.first_keys()[:, : llama.prompt_slots + dof - 1])


def choose_greedily(network: Network, hidden: Tensor, tokens: ActionTokens) -> tuple[Tensor, Tensor]:
    """The likeliest id after each of the last layer's states (rows, tokens, width), and `pack` of it."""
    state = network.language_model.model.norm(hidden)
    logits = network.get_output_embeddings()(state)
    chosen = logits.argmax(dim=-1)
    return chosen, pack(logits, chosen, state, tokens)


def pack(logits: Tensor, chosen: Tensor, state: Tensor, tokens: ActionTokens) -> Tensor:
    """Join the parts of `DeviceActions.packed` along the last dimension, in float32."""
    parts = (logits[..., tokens.start : tokens.end], chosen[..., None], state)
    return torch.cat([part.float() for part in parts], dim=-1)


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple
