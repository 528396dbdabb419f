"""A stand-in for OpenVLA's official class, which recent releases of transformers cannot run.

It is the benchmark's baseline, and what the hook is tested on. Like the official class, it decodes one prompt
at a time with transformers' `generate`, runs every vision block, and computes logits at every position.
"""

import inspect
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from vla_guard.core.actions import Array
from vla_guard.openvla.model import OpenVLA
from vla_guard.policies.tokens import resolve_key

END_TOKEN = 2


class StockVision(nn.Module):
    """Both vision towers, with the last block run too and its result thrown away."""

    def __init__(self, towers: Any) -> None:
        super().__init__()
        self.towers = nn.ModuleList([towers.featurizer, towers.fused_featurizer])
        self.patches: int = towers.featurizer.patch_embed.num_patches

    def forward(self, pixel_values: Tensor) -> Tensor:
        return torch.cat(list(map(self._features, self.towers, pixel_values.split(3, dim=1))), dim=2)

    def _features(self, tower: Any, pixels: Tensor) -> Tensor:
        outputs = [tower._pos_embed(tower.patch_embed(pixels))]
        for block in tower.blocks:
            outputs.append(block(outputs[-1]))
        return outputs[-2][:, tower.num_prefix_tokens :]


class StockOpenVLA(nn.Module):
    """The official class's interface and way of decoding, on `model`'s own weights."""

    def __init__(self, model: OpenVLA) -> None:
        super().__init__()
        self.vision_backbone = StockVision(model.vision_backbone)
        self.projector, self.language_model = model.projector, model.language_model
        self.norm_stats, self.vocab_size = model.norm_stats, model.vocab_size
        self.config = SimpleNamespace(n_action_bins=model.tokens.bins)
        self._tokens, self._space = model.tokens, model.space_token
        self.language_model.generation_config = GenerationConfig(
            eos_token_id=END_TOKEN, pad_token_id=self.vocab_size
        )

    def predict_action(self, input_ids: Tensor, unnorm_key: str | None = None, **kwargs: Any) -> Array:
        if input_ids[0, -1] != self._space:
            input_ids = nn.functional.pad(input_ids, (0, 1), value=self._space)
        stats = self.norm_stats[resolve_key(self.norm_stats, unnorm_key)]["action"]
        ids = self.generate(input_ids, max_new_tokens=len(stats["q01"]), **kwargs)
        return self._tokens.decode(ids[0, -len(stats["q01"]) :].cpu().numpy(), stats)

    @torch.no_grad()
    def generate(
        self,
        input_ids: Tensor,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        patches = 0 if pixel_values is None else self.vision_backbone.patches
        ids = torch.cat([input_ids[:, :1].expand(-1, 1 + patches), input_ids[:, 1:]], dim=1)

        def insert_image(module: nn.Module, inputs: Any, embeds: Tensor) -> None:
            if patches and embeds.shape[1] > 1:
                embeds[:, 1 : 1 + patches] = self.projector(self.vision_backbone(pixel_values))

        if "logits_to_keep" in inspect.signature(self.language_model.forward).parameters:
            kwargs["logits_to_keep"] = 0
        with self.language_model.get_input_embeddings().register_forward_hook(insert_image):
            return self.language_model.generate(ids, attention_mask=torch.ones_like(ids), **kwargs)
