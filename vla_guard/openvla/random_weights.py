"""OpenVLA's 7B shape with random weights, built on the device, so that timing needs no download."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from vla_guard.openvla.devices import check_room
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.network import CONFIG_7B, NetworkConfig, weightless
from vla_guard.openvla.processor import SPACE_PIECE, START_PIECE, Processor
from vla_guard.policies.tokens import ActionStatistics

STATISTICS: ActionStatistics = {"q01": [-1.0] * 6 + [0.0], "q99": [1.0] * 7, "mask": [True] * 6 + [False]}
# Small residual branches keep rounding errors from growing layer by layer, as in a trained network.
BRANCH_SCALE = 0.2
BIAS_SCALE = 0.02


def random_openvla(
    device: str | torch.device, config: NetworkConfig = CONFIG_7B, dtype: torch.dtype = torch.bfloat16
) -> OpenVLA:
    """A model that costs what a trained one of that shape does, and always chooses action tokens."""
    device = torch.device(device)
    with weightless():
        model = OpenVLA(config, _word_processor(config["image_sizes"][0]))
    model.norm_stats = {"random": {"action": STATISTICS}}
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
