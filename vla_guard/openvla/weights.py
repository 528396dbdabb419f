"""Moves a checkpoint's tensors one by one into a model that was built without any."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vla_guard.core.errors import InputError, SetupError
from vla_guard.openvla.network import checkpoint_name

# In the order that transformers prefers them. Each may also be sharded, under an index.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# In earlier releases, a crafted file runs code even under `weights_only` (CVE-2025-32434).
FIRST_TORCH_WITH_SAFE_PICKLES = "2.6"
MIXED_FILES = "Check that all files are from one checkpoint."


def require_file(path: Path) -> Path:
    """`path`, which must be one of the checkpoint's files."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a whole OpenVLA checkpoint: it has no {path.name}.")
    return path


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(require_file(path).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def weight_files(folder: Path) -> list[Path]:
    """The files that hold the weights, whether or not they are there yet. Empty if nothing names any."""
    for name in WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        if (folder / name).exists():
            return [folder / name]
        if index.exists():
            shards = read_json(index).get("weight_map", {}).values()
            return [folder / shard for shard in sorted(set(shards))]
    return []


def fill_weights(model: nn.Module, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
    """Give `model` the weights in `folder`. Every tensor must be there, with its shape, and no other."""
    files = [require_file(path) for path in weight_files(folder) or [folder / WEIGHT_FILES[0]]]
    wanted = {checkpoint_name(name): (name, tensor.shape) for name, tensor in model.state_dict().items()}
    weights = {}
    for path in files:
        for stored_name, tensor in _read_tensors(path):
            # Old releases of transformers saved these too. They follow from config.json.
            if stored_name.endswith("rotary_emb.inv_freq"):
                continue
            if checkpoint_name(stored_name) not in wanted:
                raise InputError(f"{path} holds {stored_name}, which the model does not have. {MIXED_FILES}")
            name, shape = wanted.pop(checkpoint_name(stored_name))
            if tensor.shape != shape:
                raise InputError(
                    f"{stored_name} in {path} has shape {tuple(tensor.shape)}, but config.json calls for "
                    f"{tuple(shape)}. {MIXED_FILES}"
                )
            try:
                weights[name] = tensor.to(device, dtype)
            except torch.cuda.OutOfMemoryError as error:
                raise SetupError(
                    "The GPU filled up while loading. nvidia-smi shows what holds it."
                ) from error
    if wanted:
        raise InputError(f"{folder} lacks {len(wanted)} tensors, such as {next(iter(wanted))}. {MIXED_FILES}")
    model.load_state_dict(weights, assign=True)


def _read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    if path.suffix == ".bin":
        yield from _read_pickle(path).items()
        return
    try:
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error


def _read_pickle(path: Path) -> dict[str, Tensor]:
    if torch.__version__ < FIRST_TORCH_WITH_SAFE_PICKLES:
        raise SetupError(
            f"PyTorch {torch.__version__} cannot read {path.name} without the risk of running code from it. "
            f"Save the weights as safetensors, or run: pip install 'torch>={FIRST_TORCH_WITH_SAFE_PICKLES}'"
        )
    refusal = f"{path} is damaged, or holds more than tensors by name. Save the weights as safetensors."
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(refusal) from error
    if not isinstance(tensors, dict) or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise InputError(refusal)
    return tensors
