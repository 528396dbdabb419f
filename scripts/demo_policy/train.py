"""Train a small copy of OpenVLA's architecture to imitate the demonstrations, and save it as a checkpoint."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import Tensor, nn

from scripts.demo_policy.muon import Muon
from vla_guard.openvla.network import Network, NetworkConfig, checkpoint_name
from vla_guard.openvla.processor import Processor, prompt_for
from vla_guard.policies.tokens import ActionStatistics, ActionTokens

TOKENS = ActionTokens(end=288)
STATS: ActionStatistics = {
    "q01": [-0.6] * 3 + [-0.1] * 3 + [0.0],
    "q99": [0.6] * 3 + [0.1] * 3 + [1.0],
    "mask": [True] * 6 + [False],
}
WIDTH, BATCH = 96, 64
TOWER = {"patch_size": 16, "embed_dim": 64, "depth": 3, "num_heads": 2, "mlp_ratio": 2}
NETWORK: NetworkConfig = {
    "timm_model_ids": ["vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"],
    "timm_model_kwargs": [{**TOWER, "init_values": 1.0}, TOWER],
    "image_sizes": [96, 96],
    "n_action_bins": TOKENS.bins,
    "pad_to_multiple_of": 32,
    "text_config": {
        "model_type": "llama",
        "vocab_size": TOKENS.end + 32,
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "num_key_value_heads": 3,
    },
}
CONFIG = {
    "model_type": "openvla",
    "use_fused_vision_backbone": True,
    **NETWORK,
    "norm_stats": {"demo": {"action": STATS}},
}
PREPROCESSOR = {
    "image_resize_strategy": "resize-naive",
    "input_sizes": [[3, 96, 96]] * 2,
    "tvf_normalize_params": [{"mean": [0.5] * 3, "std": [spread] * 3} for spread in (0.25, 0.5)],
}


def build_tokenizer() -> Tokenizer:
    """Whole words and stock phrases, which keeps the sequence short."""
    phrases = [*prompt_for("|").split("|"), "put the", "block on the plate"]
    words = ["<unk>", "<s>", "</s>", "▁", "red", "blue", *phrases]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.add_tokens(phrases)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def build_network() -> Network:
    """An untrained network, initialised so that it learns from few frames."""
    network = Network(NETWORK)
    # Neighbouring bins start with neighbouring embeddings; there is too little data to discover their order.
    waves = torch.linspace(0, 1, TOKENS.bins)[:, None] * torch.linspace(1, 60, WIDTH // 2)
    order = torch.cat([waves.sin(), waves.cos()], dim=1)
    llama, towers = network.language_model, network.vision_backbone
    with torch.no_grad():
        llama.get_input_embeddings().weight.normal_(std=0.3)[TOKENS.start : TOKENS.end] = 0.3 * order
        llama.lm_head.weight[TOKENS.start : TOKENS.end] = 0.1 * order
        for tower in (towers.featurizer, towers.fused_featurizer):
            tower.pos_embed.normal_(std=0.5)
    return network


def action_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy that gives a translation's neighbouring bins part of the credit."""
    blur = torch.tensor([3.0] * 3 + [0.01] * 4)[:, None]
    ids = torch.arange(logits.shape[-1])
    nearness = -(((ids - targets[..., None]) / blur) ** 2) / 2
    # Past the outermost bins lie tokens that are no actions, and choosing one is a fault.
    nearness[..., (ids < TOKENS.start) | (ids >= TOKENS.end)] = -torch.inf
    return nn.functional.cross_entropy(logits.flatten(0, 1), nearness.softmax(-1).flatten(0, 1))


def train(shards: list[Path], instructions: list[str], steps: int, state_file: Path) -> Network:
    """Train from a fixed seed, going on from `state_file` if an earlier call was interrupted."""
    torch.manual_seed(0)
    images, tasks, actions, poses = (
        torch.from_numpy(np.concatenate([np.load(shard)[name] for shard in shards]))
        for name in ("images", "tasks", "actions", "poses")
    )
    normalised = actions.numpy() / STATS["q99"]
    # OpenVLA's gripper is 1 for open and 0 for closed.
    normalised[:, -1] = normalised[:, -1] < 0
    targets = torch.from_numpy(TOKENS.encode(normalised))
    processor = Processor(build_tokenizer(), PREPROCESSOR)
    space = processor.space_token
    prompts = torch.tensor([[*processor.encode(instruction), space] for instruction in instructions])

    network = build_network()
    # Also predicting where things are teaches the towers to see much sooner. This head is thrown away.
    pose_head = nn.Linear(WIDTH, poses.shape[1])
    modules = nn.ModuleList([network, pose_head])
    named = dict(modules.named_parameters())
    hidden = [name for name, p in named.items() if p.ndim == 2 and ("blocks" in name or "layers" in name)]
    optimisers = [
        Muon([named.pop(name) for name in hidden], lr=2e-3, weight_decay=0.05),
        torch.optim.AdamW(named.values(), 1e-3, betas=(0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 100, 1 - step / steps))
        for optimiser in optimisers
    ]
    stateful: list[Any] = [modules, *optimisers, *schedules]
    if state_file.exists():
        for part, state in zip(stateful, torch.load(state_file)):
            part.load_state_dict(state)

    for step in range(schedules[0].last_epoch, steps):
        torch.manual_seed(step)
        rows = torch.randint(len(images), (BATCH,))
        # Earlier tokens are shown a little wrong, as they will be when the policy chooses them itself.
        shown = targets[rows, :-1].clone()
        shown[:, :3] = (shown[:, :3] + 8 * torch.randn(BATCH, 3)).round().clamp(TOKENS.start, TOKENS.end - 1)
        ids = torch.cat([prompts[tasks[rows]], shown], dim=1)
        embeds = network.embed(ids, processor.normalise(images[rows]))
        states = network.language_model.model(inputs_embeds=embeds, use_cache=False)[0][:, -7:]
        imitation = action_loss(network.get_output_embeddings()(states), targets[rows])
        pose = nn.functional.l1_loss(pose_head(states[:, 0]), 10 * poses[rows].float())
        (imitation + 3 * pose).backward()
        nn.utils.clip_grad_norm_(modules.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if (step + 1) % 250 == 0:
            print(f"step {step + 1}/{steps}: loss {imitation:.3f}, off by {100 * pose:.1f} mm", flush=True)
            torch.save([part.state_dict() for part in stateful], state_file.with_suffix(".part"))
            state_file.with_suffix(".part").rename(state_file)
    return network


def save(network: Network, folder: Path) -> None:
    """Write the files that `vla_guard.openvla.load` reads."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {checkpoint_name(name): tensor.bfloat16() for name, tensor in network.state_dict().items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    build_tokenizer().save(str(folder / "tokenizer.json"))
    for name, content in (("config.json", CONFIG), ("preprocessor_config.json", PREPROCESSOR)):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
