import numpy as np
import pytest
import torch

from vla_guard import openvla
from vla_guard.sim.suites import checkpoint_location

INSTRUCTIONS = ["put the red block on the plate", "put the block"]


@pytest.mark.parametrize("fast", [True, False])
def test_features_are_the_heads_input_averaged_over_the_action(model, fast):
    images = np.random.default_rng(0).integers(0, 255, (2, 96, 96, 3), dtype=np.uint8)
    tested = openvla.load(checkpoint_location("demo"), "cpu", fast=fast)
    predictions = tested.act(images, INSTRUCTIONS, features=True)

    model.fast, seen = None, []
    model.get_output_embeddings().register_forward_hook(lambda _, given, __: seen.append(given[0][0, -1]))
    model.act(images, INSTRUCTIONS)
    for prediction, states in zip(predictions, torch.stack(seen).split(7)):
        assert prediction.features.dtype == np.float32
        np.testing.assert_allclose(prediction.features, states.mean(dim=0), atol=1e-4)


def test_features_come_only_when_asked_for(model, inputs):
    assert model.predict_with_entropy(**inputs).features is None
    width = model.get_output_embeddings().in_features
    assert model.predict_with_entropy(**inputs, features=True).features.shape == (width,)
