import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from vla_guard import InputError, SetupError, openvla
from vla_guard.sim.suites import checkpoint_location


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(checkpoint_location("demo"), tmp_path / "checkpoint")


def test_a_fine_tunes_statistics_win(folder):
    stats = {"my_arm": {"action": {"q01": [0] * 7, "q99": [2] * 7}}}
    (folder / "dataset_statistics.json").write_text(json.dumps(stats))
    model = openvla.load(folder, "cpu", "bfloat16")
    assert (model.norm_stats, model.dtype) == (stats, torch.bfloat16)
    with pytest.raises(InputError, match="has statistics for: my_arm"):
        model.get_action_stats("demo")


def test_a_hub_id_resolves_through_the_hubs_cache(folder, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--someone--policy"
    shutil.copytree(folder, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    assert openvla.load("someone/policy", "cpu").name_or_path == "someone/policy"
    with pytest.raises(SetupError, match="could not be downloaded"):
        openvla.load("someone/else", "cpu")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("model.safetensors", "cut short", "is damaged"),
        ("config.json", "{", "not valid JSON"),
        ("config.json", '{"model_type": "bert"}', "not an OpenVLA"),
        ("config.json", "[]", "must hold a JSON object"),
        ("tokenizer.json", "{}", "is damaged"),
        ("preprocessor_config.json", "{}", "lacks 'image_resize_strategy'"),
        ("dataset_statistics.json", '{"arm": {"action": {"mean": [0]}}}', "'q01' and 'q99'"),
        ("dataset_statistics.json", '{"action": {"q01": [0], "q99": [1, 2]}}', "one for each axis"),
        ("adapter_config.json", "{}", "LoRA adapter"),
        ("action_head--150000_checkpoint.pt", "", "OpenVLA-OFT"),
        ("proprio_projector--150000_checkpoint.pt", "", "OpenVLA-OFT"),
        ("lora_adapter", "", "OpenVLA-OFT"),
        ("modeling_prismatic.py", "from prismatic.vla.constants import NUM_ACTIONS_CHUNK", "OpenVLA-OFT"),
        ("config.json", '{"model_type": "openvla", "num_action_chunks": 8}', "OpenVLA-OFT"),
    ],
)
def test_a_broken_checkpoint_is_named(folder, name, content, cause):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        openvla.load(folder, "cpu")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"projector.fc1.bias": torch.zeros(3)}, r"has shape \(3,\), but config.json calls for \(512,\)"),
        ({"action_head.weight": torch.zeros(3)}, "holds action_head.weight, which the model does not have"),
        ({"projector.fc1.bias": None}, "lacks 1 tensors, such as projector.fc1.bias"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(folder, change, cause):
    tensors = load_file(Path(checkpoint_location("demo"), "model.safetensors")) | change
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, folder / "model.safetensors")
    with pytest.raises(InputError, match=cause):
        openvla.load(folder, "cpu")


def test_a_checkpoint_with_no_statistics_says_which_file_to_add(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"norm_stats": None}))
    with pytest.raises(InputError, match=r"Put dataset_statistics\.json"):
        openvla.load(folder, "cpu").get_action_dim()


def test_an_integer_dtype_is_refused(folder):
    with pytest.raises(InputError, match=r"dtype is torch\.int8"):
        openvla.load(folder, "cpu", torch.int8)


def test_a_missing_folder_or_gpu_says_what_to_do(folder):
    with pytest.raises(InputError, match="no checkpoint folder"):
        openvla.load(folder / "nothing", "cpu")
    with pytest.raises(SetupError, match="--device cpu"):
        openvla.load(folder, "cuda:99")


def test_oft_is_known_by_its_name_but_a_soft_gripper_is_not(folder):
    with pytest.raises(InputError, match="OpenVLA-OFT"):
        openvla.load(shutil.copytree(folder, folder.with_name("Openvla-oft-SFT-libero")), "cpu")
    openvla.load(folder.rename(folder.with_name("openvla-7b-soft-gripper")), "cpu")


def assert_acts_as(model, folder):
    images, instructions = [np.full((96, 96, 3), 90, np.uint8)], ["put the red block on the plate"]
    (found,) = openvla.load(folder, "cpu").act(images, instructions)
    (expected,) = model.act(images, instructions)
    np.testing.assert_array_equal(found.action, expected.action)
    np.testing.assert_allclose(found.entropy, expected.entropy, atol=1e-5)


def test_a_tokenizer_saved_after_a_padded_or_truncated_call(model, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=64)
    tokenizer.enable_truncation(8)
    (folder / "tokenizer.json").write_text(
        json.dumps(json.loads(tokenizer.to_str()) | {"post_processor": None})
    )
    assert_acts_as(model, folder)


def test_statistics_with_no_name_around_them(model, folder):
    bare = model.norm_stats["demo"] | {"num_transitions": 5}
    (folder / "dataset_statistics.json").write_text(json.dumps(bare))
    assert_acts_as(model, folder)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="older releases cannot read a pickle safely")
@pytest.mark.parametrize("sharded", [False, True])
def test_pytorch_model_bin(model, folder, sharded):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"part{len(name) % 2}.bin" if sharded else "pytorch_model.bin" for name in tensors}
    for file in set(files.values()):
        torch.save({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    if sharded:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert_acts_as(model, folder)
    torch.save({"anything": SimpleNamespace()}, folder / file)
    with pytest.raises(InputError, match="more than tensors"):
        openvla.load(folder, "cpu")
