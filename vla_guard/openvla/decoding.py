"""Greedy decoding of a batch over a fixed-size KV cache.

Shapes never depend on values and nothing is read back to the host, so a whole action can be
captured as one CUDA graph. Prompts are padded on the right, which leaves the prefill purely causal;
the generated tokens then go into the slots after the padding, which a mask hides from them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from vla_guard.openvla.network import Network
from vla_guard.policies.tokens import ActionTokens


class Batch(NamedTuple):
    """`input_ids` is (B, P), of which each row's first `lengths` are real."""

    input_ids: Tensor
    lengths: Tensor
    pixel_values: Tensor


def run_layer(
    layer: Any, hidden: Tensor, cos: Tensor, sin: Tensor, cache: Tensor, slots: Tensor, mask: Tensor | None
) -> Tensor:
    """One Llama layer, which writes its keys and values to `slots`. No `mask` means the prefill."""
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


def decode(
    network: Network,
    batch: Batch,
    dof: int,
    tokens: ActionTokens,
    layer_fn: Callable[..., Tensor] = run_layer,
) -> Tensor:
    """(B, dof, bins + 1 + width) floats: see `pack`."""
    llama = network.language_model.model
    hidden = network.embed(batch.input_ids, batch.pixel_values)
    rows, padded, _ = hidden.shape
    lengths = batch.lengths + (padded - batch.input_ids.shape[1])
    # The fused attention kernels want a mask whose width is a multiple of 16.
    slots = torch.arange((padded + dof + 15) // 16 * 16, device=hidden.device)
    rotary = next(module for module in llama.modules() if hasattr(module, "inv_freq"))
    cos, sin = (table[0] for table in rotary(hidden, slots[None]))
    shape = (2, rows, llama.config.num_key_value_heads, len(slots), cos.shape[-1])
    caches = [hidden.new_zeros(shape) for _ in llama.layers]

    def run_layers(hidden: Tensor, positions: Tensor, written: Tensor, mask: Tensor | None) -> Tensor:
        angles = cos[positions], sin[positions]
        for layer, cache in zip(llama.layers, caches):
            hidden = layer_fn(layer, hidden, *angles, cache, written, mask)
        return hidden

    hidden = run_layers(hidden, slots[None, :padded], slots[:padded], None)
    hidden = hidden.take_along_dim(lengths[:, None, None] - 1, dim=1)
    in_prompt = slots < lengths[:, None]
    packed = []
    for axis in range(dof):
        state = llama.norm(hidden)
        logits = network.get_output_embeddings()(state)[:, -1]
        chosen = logits.argmax(dim=-1, keepdim=True)
        packed.append(pack(logits, chosen, state[:, -1], tokens))
        if axis < dof - 1:
            slot = padded + axis
            visible = (in_prompt | ((slots >= padded) & (slots <= slot)))[:, None, None]
            mask = torch.where(visible, 0.0, -torch.inf).to(hidden.dtype)
            hidden = run_layers(llama.embed_tokens(chosen), lengths[:, None] + axis, slots[slot, None], mask)
    return torch.stack(packed, dim=1)


def pack(logits: Tensor, chosen: Tensor, state: Tensor, tokens: ActionTokens) -> Tensor:
    """The action bins' logits, the chosen id and the head's input, so that one copy takes all to the host."""
    return torch.cat([logits[:, tokens.start : tokens.end].float(), chosen.float(), state.float()], dim=1)
