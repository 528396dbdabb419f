"""Finds a checkpoint, and moves its tensors one by one into a model built without any."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from vla_guard.core.errors import InputError, SetupError
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.network import checkpoint_name, weightless
from vla_guard.openvla.processor import Processor
from vla_guard.policies.hook import OFT_REFUSAL

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}


def load_checkpoint(
    checkpoint: str | Path, device: str | torch.device, dtype: str | torch.dtype | None, fast: bool
) -> OpenVLA:
    device = resolve_device(device)
    dtype = dtype or (torch.bfloat16 if device.type == "cuda" else torch.float32)
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise InputError(f"dtype is {dtype!r}; choose from {', '.join(DTYPES)}.")
    folder = _locate(checkpoint)
    config = _read_config(folder)
    tokenizer = Tokenizer.from_file(str(_require(folder / "tokenizer.json")))
    if (space := tokenizer.token_to_id("▁")) is None:
        raise InputError(f"{folder} does not hold Llama's tokenizer, which OpenVLA's prompt is written for.")
    with weightless():
        model = OpenVLA(config, space, fast)
    model.name_or_path = str(checkpoint)
    model.processor = Processor(tokenizer, _read_json(folder / "preprocessor_config.json"))
    # A fine-tune's config.json still holds its base model's statistics.
    if (folder / "dataset_statistics.json").exists():
        model.norm_stats = _read_json(folder / "dataset_statistics.json")
    _fill(model, folder, device, DTYPES[dtype] if isinstance(dtype, str) else dtype)
    model.to(device).eval().requires_grad_(False)
    if fast:
        # The first call builds the fast path and checks it, which should not delay a robot's first action.
        model.decode([model.processor.encode("")], torch.zeros(1, 6, *[model.processor.size] * 2))
    return model


def resolve_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Use cuda, cuda:N or cpu.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SetupError(
            f"PyTorch finds no CUDA GPU for {str(name)!r}. Run `vla-guard doctor` to see why, or pass "
            '--device cpu (device="cpu" in Python), which is very slow for the 7B model.'
        )
    return device


def _locate(checkpoint: str | Path) -> Path:
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(checkpoint)) or folder.parent.is_dir():
        raise InputError(
            f"There is no checkpoint folder {checkpoint}. Give a folder or a Hub id (owner/name)."
        )
    try:
        return Path(snapshot_download(str(checkpoint), allow_patterns=["*.json", "model*.safetensors"]))
    except Exception as error:
        raise SetupError(
            f"The checkpoint {checkpoint} is no folder here, and could not be downloaded from the Hub "
            f"({type(error).__name__}). Check the name and the network, or pass a folder as --checkpoint."
        ) from error


def _require(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path.parent} is not a whole OpenVLA checkpoint: it has no {path.name}.")
    return path


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(_require(path).read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def _read_config(folder: Path) -> dict[str, Any]:
    if any(folder.glob("action_head*")) or "openvla-7b-oft" in str(folder):
        raise InputError(OFT_REFUSAL)
    if (folder / "adapter_config.json").exists() and not (folder / "config.json").exists():
        raise InputError(f"{folder} holds only a LoRA adapter. Merge it into its base model first.")
    config = _read_json(folder / "config.json")
    if config.get("model_type") != "openvla" or not config.get("use_fused_vision_backbone"):
        raise InputError(f"{folder} is not an OpenVLA checkpoint with the DINOv2 and SigLIP towers.")
    return config


def _fill(model: OpenVLA, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
    index = folder / "model.safetensors.index.json"
    shards = set(_read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    wanted = {checkpoint_name(name): (name, tensor.shape) for name, tensor in model.state_dict().items()}
    weights = {}
    for shard in sorted(shards):
        try:
            with safe_open(_require(folder / shard), framework="pt") as file:
                for stored in file.keys():  # noqa: SIM118
                    name, shape = wanted.pop(stored, (None, None))
                    tensor = file.get_tensor(stored)
                    if name is None or tensor.shape != shape:
                        raise InputError(f"{stored} in {folder / shard} does not fit config.json.")
                    weights[name] = tensor.to(device, dtype)
        except SafetensorError as error:
            raise InputError(f"{folder / shard} is damaged ({error}). Download it again.") from error
        except torch.cuda.OutOfMemoryError as error:
            raise SetupError("The model does not fit the GPU's free memory; the 7B needs 16 GB.") from error
    if wanted:
        raise InputError(f"{folder} lacks {len(wanted)} tensors, such as {next(iter(wanted))}.")
    model.load_state_dict(weights, assign=True)
