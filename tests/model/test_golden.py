"""Against the outputs of OpenVLA's official code."""

import json

import numpy as np
import pytest
import torch

from vla_guard import Guard, InputError, WindowScorer, openvla
from vla_guard.openvla.network import CONFIG_7B, Network, checkpoint_name, weightless
from vla_guard.openvla.processor import prompt_for
from vla_guard.openvla.stock import StockOpenVLA
from vla_guard.policies.tokens import ActionTokens

CASES = range(6)


def case_inputs(io, case):
    return {
        "input_ids": torch.tensor(io[f"input_ids_{case}"]).reshape(1, -1),
        "pixel_values": torch.tensor(io[f"pixel_values_{io['case_image'][case]}"])[None],
        "unnorm_key": str(io["case_unnorm_key"][case]),
    }


@pytest.mark.parametrize("fast", [True, False])
def test_each_row_of_a_mixed_batch_has_its_golden_logits(golden, golden_io, fast):
    model = openvla.load(golden / "tiny-openvla", "cpu", fast=fast)
    cases = [case_inputs(golden_io, case) for case in CASES]
    prompts = [case["input_ids"][0].tolist() for case in cases]
    ids, logits, _ = model.decode(prompts, torch.cat([case["pixel_values"] for case in cases]))
    np.testing.assert_allclose(logits, golden_io["action_logits"], atol=1e-3, rtol=0)
    np.testing.assert_array_equal(ids, golden_io["token_ids"])


@pytest.mark.parametrize("kind", [lambda model: model, StockOpenVLA], ids=["ours", "stock"])
def test_wrap_gives_the_golden_actions_and_entropies(golden_model, golden_io, kind):
    guard = Guard(WindowScorer(5), np.inf)
    policy = guard.wrap(kind(golden_model))
    for case in CASES:
        action = policy.predict_action(**case_inputs(golden_io, case))
        np.testing.assert_array_equal(action, golden_io["actions"][case])
        np.testing.assert_allclose(guard.verdict.entropy, golden_io["entropy_nats"][case], atol=1e-3, rtol=0)
    assert not guard.verdict.alarm


@pytest.mark.parametrize("case", CASES)
def test_the_processor_gives_the_official_inputs(golden_model, golden_io, case):
    image = golden_io[f"image_{golden_io['case_image'][case]}"]
    ours = golden_model.processor(prompt_for(str(golden_io["case_instruction"][case])), image)
    for name in ("input_ids", "pixel_values"):
        torch.testing.assert_close(ours[name], case_inputs(golden_io, case)[name], atol=1e-6, rtol=0)


def test_tokens_decode_to_the_official_numbers(golden, golden_model):
    table = np.load(golden / "decode_table.npz")
    for key, stats in golden_model.norm_stats.items():
        (name,) = (name for name in table if name.endswith(key))
        decoded = ActionTokens().decode(table["token_ids"][:, None], stats["action"])
        np.testing.assert_array_equal(decoded, table[name])


def test_libero_images_are_within_one_grey_level_of_tensorflows(golden):
    pytest.importorskip("simplejpeg")
    from vla_guard.openvla.libero_images import prepare_libero_image

    stages = np.load(golden / "libero_image_pipeline.npz")
    for raw, expected in zip(stages["raw"], stages["after_crop"]):
        assert np.abs(prepare_libero_image(raw).astype(int) - expected).max() <= 1
    with pytest.raises(InputError, match="must be uint8"):
        prepare_libero_image(raw / 255)


def test_the_7b_configuration_has_the_real_tensors(golden):
    with weightless():
        tensors = Network(CONFIG_7B).state_dict()
    shapes = {checkpoint_name(name): list(tensor.shape) for name, tensor in tensors.items()}
    assert shapes == json.loads((golden / "real_7b_shapes.json").read_text())
