"""OpenVLA's 7B shape with random weights, built on the device, for timings and tests."""

from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from vla_guard.openvla.devices import check_room
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.network import CONFIG_7B, weightless
from vla_guard.openvla.processor import SPACE_PIECE, START_PIECE, Processor

STATISTICS = {"action": {"q01": [-1.0] * 6 + [0.0], "q99": [1.0] * 7, "mask": [True] * 6 + [False]}}
# The same layers, few and narrow, so that code meant for a GPU can be run through on a CPU.
SMALL: dict[str, Any] = CONFIG_7B | {
    "timm_model_kwargs": [{"embed_dim": 32, "depth": 2, "num_heads": 2}] * 2,
    "text_config": CONFIG_7B["text_config"]
    | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2},
}
# Small branches keep rounding errors from growing layer by layer, as in a trained network.
BRANCH_SCALE = 0.2
BIAS_SCALE = 0.02


def random_openvla(
    device: str | torch.device, config: dict[str, Any] = CONFIG_7B, dtype: torch.dtype = torch.bfloat16
) -> OpenVLA:
    """A model that costs what a trained one of that shape does, and always chooses action tokens."""
    device = torch.device(device)
    processor = _word_processor(config["image_sizes"][0])
    with weightless():
        model = OpenVLA(config | {"norm_stats": {"random": STATISTICS}}, processor.space_token)
    model.processor = processor
    check_room(device, dtype, sum(parameter.numel() for parameter in model.parameters()))
    generator = torch.Generator(device).manual_seed(0)
    weights = {}
    for name, empty in model.state_dict().items():
        weight = torch.randn(empty.shape, generator=generator, device=device, dtype=dtype)
        if "norm" in name and name.endswith("weight"):
            weight.fill_(1)
        elif weight.ndim == 1:
            weight *= BIAS_SCALE
        elif "embed_tokens" not in name:
            inputs = weight[0].numel()
            weight *= inputs**-0.5 * (BRANCH_SCALE if "o_proj" in name or "down_proj" in name else 1)
        weights[name] = weight
    head = weights["language_model.lm_head.weight"]
    head[: model.tokens.start] = head[model.tokens.end :] = 0
    model.load_state_dict(weights, assign=True)
    return model.to(device).eval().requires_grad_(False)


def random_inputs(rows: int, seed: int, device: str) -> tuple[list[list[int]], torch.Tensor]:
    """Prompts of LIBERO's lengths, and images."""
    generator = torch.Generator().manual_seed(seed)
    lengths = [34 - (seed + row) % 12 for row in range(rows)]
    prompts = [torch.randint(3, 29000, (length,), generator=generator).tolist() for length in lengths]
    return prompts, torch.randn(rows, 6, 224, 224, generator=generator).to(device, torch.bfloat16)


def _word_processor(size: int) -> Processor:
    """One unknown token for each word, which gives prompts of about the real length."""
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, START_PIECE: 1, SPACE_PIECE: 3}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    halves = [[0.5] * 3] * 2
    config = {
        "image_resize_strategy": "resize-naive",
        "input_sizes": [[size]],
        "means": halves,
        "stds": halves,
    }
    return Processor(tokenizer, config)
