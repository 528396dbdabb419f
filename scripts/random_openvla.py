"""OpenVLA's 7B shape with random weights, built on the device, for timings and the GPU tests."""

from typing import Any

import torch

from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.network import CONFIG_7B, weightless

STATS = {"action": {"q01": [-1.0] * 6 + [0.0], "q99": [1.0] * 7, "mask": [True] * 6 + [False]}}
# The same layers, few and narrow, so that code meant for a GPU can be run through on a CPU.
SMALL: dict[str, Any] = CONFIG_7B | {
    "timm_model_kwargs": [{"embed_dim": 32, "depth": 2, "num_heads": 2}] * 2,
    "text_config": CONFIG_7B["text_config"]
    | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2},
}


def random_openvla(device: str, config: dict[str, Any] = CONFIG_7B) -> OpenVLA:
    torch.manual_seed(0)
    with weightless():
        model = OpenVLA(config | {"norm_stats": {"random": STATS}})
    weights = {}
    for name, shape in model.state_dict().items():
        weight = weights[name] = torch.randn(shape.shape, device=device, dtype=torch.bfloat16)
        if "norm" in name and name.endswith("weight"):
            weight.fill_(1)
        elif "embed_tokens" not in name:
            # Small branches keep rounding errors from growing layer by layer, as in a trained network.
            branch = 0.2 if "o_proj" in name or "down_proj" in name else 1
            weight *= branch * weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.02
    # Like the trained model, it then chooses only action tokens, and never ends early.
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
