"""OpenVLA's layers, assembled from timm and transformers under the checkpoint's own tensor names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu
from transformers import LlamaConfig, LlamaForCausalLM


class NetworkConfig(TypedDict, total=False):
    """The keys of config.json that decide the network's shape. Each list has an item for each vision tower.

    `text_config` holds `LlamaConfig`'s arguments. Only small models have `timm_model_kwargs`.
    """

    timm_model_ids: list[str]
    timm_model_kwargs: list[dict[str, Any]]
    image_sizes: list[int]
    n_action_bins: int
    pad_to_multiple_of: int
    text_config: dict[str, Any]


CONFIG_7B: NetworkConfig = {
    "timm_model_ids": ["vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"],
    "image_sizes": [224, 224],
    "n_action_bins": 256,
    "pad_to_multiple_of": 64,
    "text_config": {"vocab_size": 32064, "pad_token_id": 32000},
}


class VisionBackbone(nn.Module):
    """Two vision transformers side by side: (rows, 6, size, size) to (rows, patches, both widths)."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        overrides = config.get("timm_model_kwargs") or [{}, {}]
        self.featurizer, self.fused_featurizer = (
            timm.create_model(name, pretrained=False, num_classes=0, img_size=size, **kwargs)
            for name, size, kwargs in zip(config["timm_model_ids"], config["image_sizes"], overrides)
        )
        self.width: int = self.featurizer.embed_dim + self.fused_featurizer.embed_dim

    def forward(self, pixel_values: Tensor) -> Tensor:
        towers = zip((self.featurizer, self.fused_featurizer), pixel_values.split(3, dim=1))
        return torch.cat([_patch_features(tower, pixels) for tower, pixels in towers], dim=2)


def _patch_features(tower: Any, pixels: Tensor) -> Tensor:
    # OpenVLA reads the second-to-last block, so the last block and the final norm never run.
    tokens = tower._pos_embed(tower.patch_embed(pixels))
    for block in list(tower.blocks)[:-1]:
        tokens = block(tokens)
    return tokens[:, tower.num_prefix_tokens :]


class Projector(nn.Module):
    """The MLP that maps each image patch's features to a token embedding."""

    def __init__(self, vision_width: int, text_width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(vision_width, 4 * vision_width)
        self.fc2 = nn.Linear(4 * vision_width, text_width)
        self.fc3 = nn.Linear(text_width, text_width)

    def forward(self, features: Tensor) -> Tensor:
        return self.fc3(gelu(self.fc2(gelu(self.fc1(features)))))


class Network(nn.Module):
    """The vision towers, the projector and the Llama."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        # The stored dtype is dropped: some transformers releases let it override the one asked for.
        text = {key: value for key, value in config["text_config"].items() if "dtype" not in key}
        llama = LlamaConfig(**text, attn_implementation="sdpa")
        self.vision_backbone = VisionBackbone(config)
        self.projector = Projector(self.vision_backbone.width, llama.hidden_size)
        self.language_model: Any = LlamaForCausalLM(llama)
        self.image_size: int = config["image_sizes"][0]

    @property
    def device(self) -> torch.device:
        return self.projector.fc1.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.projector.fc1.weight.dtype

    def embed(self, input_ids: Tensor, pixel_values: Tensor) -> Tensor:
        """The Llama's input: the first token, the image patches, then the rest of the prompt."""
        text = self.language_model.get_input_embeddings()(input_ids)
        patches = self.projector(self.vision_backbone(pixel_values))
        return torch.cat([text[:, :1], patches, text[:, 1:]], dim=1)

    def get_output_embeddings(self) -> nn.Module:
        return self.language_model.lm_head


def checkpoint_name(parameter: str) -> str:
    """A parameter's name in a checkpoint, where timm's LayerScale `gamma` is called `scale_factor`."""
    return parameter.replace(".gamma", ".scale_factor")


@contextmanager
def weightless() -> Iterator[None]:
    """Build modules whose parameters take no memory, but whose buffers (RoPE's) are real."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"))

    handle = nn.modules.module.register_module_parameter_registration_hook(to_meta)
    try:
        yield
    finally:
        handle.remove()
