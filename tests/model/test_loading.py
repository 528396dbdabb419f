import json
import shutil

import pytest
import torch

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
        ("action_head--150000_checkpoint.pt", "", "OpenVLA-OFT"),
    ],
)
def test_a_broken_checkpoint_is_named(folder, name, content, cause):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        openvla.load(folder, "cpu")


def test_a_missing_folder_or_gpu_says_what_to_do(folder):
    with pytest.raises(InputError, match="no checkpoint folder"):
        openvla.load(folder / "nothing", "cpu")
    with pytest.raises(SetupError, match="--device cpu"):
        openvla.load(folder, "cuda:99")
