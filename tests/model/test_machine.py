"""A machine that cannot run the model says so before the weights are downloaded. The driver is mocked."""

import shutil
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from vla_guard import InputError, SetupError, openvla
from vla_guard.openvla import devices
from vla_guard.sim.suites import checkpoint_location

NAME = "openvla/openvla-7b"
CUDA = torch.device("cuda")


def fails(message):
    def call(*arguments):
        raise RuntimeError(message)

    return call


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the demo's policy under any name. Like the real one offline, it may leave files out."""
    source = shutil.copytree(checkpoint_location("demo"), tmp_path / "served")
    snapshot = tmp_path / "cache" / "models--openvla--openvla-7b" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    hub = SimpleNamespace(source=source, sent=[], sends_weights=True)

    def download(name, allow_patterns, revision=None):
        for path in source.iterdir():
            wanted = any(fnmatch(path.name, pattern) for pattern in allow_patterns)
            if wanted and (hub.sends_weights or path.suffix != ".safetensors"):
                hub.sent.append(Path(shutil.copy(path, snapshot)).name)
        return str(snapshot)

    monkeypatch.setattr("vla_guard.openvla.hub.snapshot_download", download)
    return hub


@pytest.fixture
def gpu(monkeypatch):
    """A working card, until a test replaces one of its answers."""

    def answer(**functions):
        for name, function in functions.items():
            monkeypatch.setattr(devices if name.startswith("_") else torch.cuda, name, function)

    answer(
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device: "Tesla V100",
        get_device_capability=lambda device: (7, 0),
        memory_reserved=lambda device: 0,
        memory_allocated=lambda device: 0,
        _run_a_kernel=lambda device: None,
    )
    return answer


@pytest.mark.parametrize(
    ("answers", "advice"),
    [
        (
            {
                "get_device_capability": fails(
                    "The NVIDIA driver on your system is too old (found version 12040)."
                )
            },
            "driver is too old.*pip install .*cu126",
        ),
        (
            {"_run_a_kernel": fails("CUDA error: no kernel image is available for execution on the device")},
            "no kernels for the Tesla V100.*cu126",
        ),
        (
            {"_run_a_kernel": fails("no kernel image"), "get_device_capability": lambda device: (12, 0)},
            "pip install --force-reinstall torch torchvision$",
        ),
        ({"_run_a_kernel": fails("CUDA-capable device(s) is/are busy or unavailable")}, "busy.*nvidia-smi"),
        ({"get_device_capability": fails("Error 802: system not yet initialized")}, "did not start.*802"),
    ],
)
def test_a_gpu_that_cannot_run_a_kernel_is_refused_before_any_download(hub, gpu, answers, advice):
    gpu(**answers)
    with pytest.raises(SetupError, match=advice):
        openvla.load(NAME)
    assert not hub.sent


def test_a_full_gpu_is_refused_before_the_weights(hub, gpu):
    gpu(mem_get_info=lambda index: (1 << 20, 24 << 30))
    with pytest.raises(SetupError, match=r"The model needs.*nvidia-smi"):
        openvla.load(NAME)
    assert "model.safetensors" not in hub.sent


def test_a_full_disk_is_refused_before_the_weights(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(SetupError, match="HF_HOME"):
        openvla.load(NAME, "cpu")
    assert "model.safetensors" not in hub.sent


def test_oft_on_the_hub_is_refused_before_the_weights(hub):
    (hub.source / "modeling_prismatic.py").write_text("NUM_ACTIONS_CHUNK")
    with pytest.raises(InputError, match="OpenVLA-OFT"):
        openvla.load(NAME, "cpu")
    assert "model.safetensors" not in hub.sent


def test_a_broken_download_is_named_and_can_be_run_again(hub):
    hub.sends_weights = False
    with pytest.raises(SetupError, match="Finished files are kept, and a partial one starts over"):
        openvla.load(NAME, "cpu")
    hub.sends_weights = True
    assert openvla.load(NAME, "cpu").name_or_path == NAME


def test_a_clone_of_the_official_repository_does_not_hide_the_hub(hub, tmp_path, monkeypatch):
    (tmp_path / "openvla").mkdir()
    monkeypatch.chdir(tmp_path)
    assert openvla.load(NAME, "cpu").name_or_path == NAME


def test_cards_before_ampere_get_float16(gpu):
    assert devices.choose_dtype(None, CUDA) == torch.float16
    gpu(get_device_capability=lambda device: (8, 0))
    assert devices.choose_dtype(None, CUDA) == torch.bfloat16
