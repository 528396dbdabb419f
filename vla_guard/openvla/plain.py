"""The plain path: decoding one prompt through transformers' own Llama forward pass.

It serves sampling, and is the reference that every fast mode is checked against.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from vla_guard.core.errors import InputError
from vla_guard.openvla.decoding import pack
from vla_guard.openvla.network import Network
from vla_guard.policies.tokens import ActionTokens

# From (1, vocabulary) logits to the (1, 1) id to feed back.
TokenChooser = Callable[[Tensor], Tensor]


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(dim=-1, keepdim=True)


def sampler(temperature: float, top_k: int, top_p: float) -> TokenChooser:
    """Samples as transformers' `generate` does with these settings."""
    if not (temperature > 0 and 0 <= top_p <= 1):
        raise InputError(
            f"Sampling needs a temperature above 0 and a top_p from 0 to 1, not {temperature} and {top_p}."
        )
    warpers = LogitsProcessorList([TemperatureLogitsWarper(float(temperature)), TopPLogitsWarper(top_p)])
    if top_k:
        warpers.insert(1, TopKLogitsWarper(top_k))
    return lambda logits: torch.multinomial(warpers(None, logits.float()).softmax(dim=-1), 1)


def decode_plainly(
    network: Network,
    prompt: list[int],
    pixel_values: Tensor,
    dof: int,
    tokens: ActionTokens,
    choose: TokenChooser = greedy,
    use_cache: bool = True,
) -> Tensor:
    """One row of `DeviceActions.packed`, with each token picked by `choose`."""
    llama = network.language_model.model
    embeds = network.embed(torch.tensor([prompt], device=pixel_values.device), pixel_values[None])
    cache, packed = None, []
    for _ in range(dof):
        # The cache goes in and comes out by position, since transformers has renamed it.
        output = llama(None, None, None, cache, inputs_embeds=embeds, use_cache=use_cache)
        logits = network.get_output_embeddings()(output[0][:, -1:])[:, -1]
        chosen = choose(logits)
        packed.append(pack(logits, chosen[:, 0], output[0][:, -1], tokens))
        latest = llama.embed_tokens(chosen)
        if use_cache:
            cache, embeds = output[1], latest
        else:
            embeds = torch.cat([embeds, latest], dim=1)
    return torch.cat(packed)


def teacher_force(
    network: Network, prompt: Tensor, fed_back: Tensor, pixel_values: Tensor, tokens: ActionTokens
) -> tuple[Tensor, Tensor]:
    """The outputs after `prompt` and after each id of `fed_back`, from one pass with no padding or mask.

    Returns:
        One row of `DeviceActions.packed`, and one of `DeviceActions.keys`.
    """
    embeds = network.embed(torch.cat([prompt, fed_back])[None], pixel_values[None])
    output = network.language_model.model(inputs_embeds=embeds, use_cache=True)
    state = output[0][0, -len(fed_back) - 1 :]
    logits = network.get_output_embeddings()(state)
    first_layer = next(iter(output[1]))
    return pack(logits, logits.argmax(dim=-1), state, tokens), first_layer[0][0].mean(dim=0)
