"""Reads a checkpoint's small files, refuses what is not plain OpenVLA, and builds the model."""

import json
import re
from pathlib import Path
from typing import Any, cast

import torch
from tokenizers import Tokenizer

from vla_guard.core.errors import InputError
from vla_guard.openvla import hub
from vla_guard.openvla.devices import check_device, check_room, choose_dtype
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.network import NetworkConfig, weightless
from vla_guard.openvla.processor import Processor
from vla_guard.openvla.weights import fill_weights, read_json, require_file
from vla_guard.policies.hook import OFT_REFUSAL

# What OpenVLA-OFT's training saves beside the weights, and plain OpenVLA's does not.
OFT_FILES = (
    "action_head*",
    "proprio_projector*",
    "noisy_action_projector*",
    "vision_backbone--*",
    "lora_adapter",
)
OFT_CONFIG_KEYS = ("num_action_chunks", "num_images_in_input", "use_proprio", "use_film", "use_l1_regression")
OFT_CODE_MARK = "NUM_ACTIONS_CHUNK"
USE_OFFICIAL_CLASS = "Load it with OpenVLA's official class, and pass that to guard.wrap."


def load_checkpoint(
    checkpoint: str | Path,
    device: str | torch.device,
    dtype: str | torch.dtype | None,
    fast: bool,
    speculate: bool,
) -> OpenVLA:
    """The work of `vla_guard.openvla.load`. Checks that need no weights come before their download."""
    device = check_device(device)
    dtype = choose_dtype(dtype, device)
    folder = Path(checkpoint).expanduser()
    from_hub = not folder.is_dir()
    if from_hub:
        folder = hub.download_config_files(str(checkpoint))
    model = _build_weightless(folder, fast)
    model.name_or_path = str(checkpoint)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    check_room(device, dtype, parameters)
    if from_hub:
        hub.download_weights(str(checkpoint), folder, parameters)
    fill_weights(model, folder, device, dtype)
    model.to(device).eval().requires_grad_(False)
    if not speculate:
        model.drafter = None
    model.warm_up()
    return model


def _build_weightless(folder: Path, fast: bool) -> OpenVLA:
    config = _read_config(folder)
    tokenizer = _read_tokenizer(require_file(folder / "tokenizer.json"))
    try:
        processor = Processor(tokenizer, read_json(folder / "preprocessor_config.json"))
        with weightless():
            model = OpenVLA(cast(NetworkConfig, config), processor, fast)
    except KeyError as error:
        raise InputError(f"config.json or preprocessor_config.json in {folder} lacks {error}.") from error
    # A fine-tune's config.json still holds its base model's statistics.
    statistics = folder / "dataset_statistics.json"
    model.norm_stats = read_json(statistics) if statistics.exists() else config.get("norm_stats") or {}
    return model


def _read_tokenizer(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise InputError(f"{path} is damaged, or too new for this tokenizers release ({error}).") from error


def _read_config(folder: Path) -> dict[str, Any]:
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder} holds a LoRA adapter. Merge it into its base model, in a new folder.")
    config = read_json(folder / "config.json")
    sign = _sign_of_oft(folder, config)
    if sign:
        raise InputError(f"{OFT_REFUSAL} ({sign} marks this checkpoint as one.)")
    if config.get("model_type") != "openvla" or not config.get("use_fused_vision_backbone"):
        raise InputError(f"{folder} is not an OpenVLA checkpoint with the DINOv2 and SigLIP towers.")
    if config.get("quantization_config"):
        raise InputError(f"{folder} is quantised. {USE_OFFICIAL_CLASS}")
    if any(config.get("timm_override_act_layers") or []):
        raise InputError(f"{folder} sets timm_override_act_layers. {USE_OFFICIAL_CLASS}")
    return config


def _sign_of_oft(folder: Path, config: dict[str, Any]) -> str | None:
    """What shows that this checkpoint is OpenVLA-OFT, if anything does.

    OFT has plain OpenVLA's class name and tensors, so it would load, and give nonsense.
    """
    for pattern in OFT_FILES:
        for path in folder.glob(pattern):
            return path.name
    for key in OFT_CONFIG_KEYS:
        if key in config:
            return f"{key} in config.json"
    code = folder / "modeling_prismatic.py"
    if code.is_file() and OFT_CODE_MARK in code.read_text(errors="replace"):
        return f"{OFT_CODE_MARK} in {code.name}"
    # In the Hub's cache, the name is two folders up.
    name = folder.parent.parent.name if folder.parent.name == "snapshots" else folder.name
    origins = json.dumps([name, config.get("_name_or_path"), config.get("auto_map")])
    return "Its name" if re.search(r"vla[\w.+-]*[-_+]oft(?![a-z])", origins.lower()) else None
