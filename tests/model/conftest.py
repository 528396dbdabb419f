import numpy as np
import pytest
import torch

from vla_guard import openvla
from vla_guard.openvla.processor import prompt_for
from vla_guard.sim.suites import checkpoint_location


@pytest.fixture
def model():
    """The demo's policy, fresh, since tests damage it."""
    return openvla.load(checkpoint_location("demo"), "cpu")


@pytest.fixture
def inputs(model):
    image = np.random.default_rng(0).integers(0, 255, (96, 96, 3), dtype=np.uint8)
    return model.processor(prompt_for("put the red block on the plate"), image)


@pytest.fixture(scope="session")
def golden_model(golden):
    return openvla.load(golden / "tiny-openvla", device="cpu", dtype=torch.float32)


@pytest.fixture(scope="session")
def golden_io(golden):
    return dict(np.load(golden / "golden_io.npz"))
