"""Calls as users make them give the official code's action, or a refusal that names the cause."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from vla_guard import InputError
from vla_guard.openvla.processor import prompt_for

INSTRUCTION = "put the red block on the plate"
RGB = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)
RGBA = np.dstack([RGB, RGB[:, :, 0]])
SAME_IMAGE = {
    "Pillow": Image.fromarray(RGB),
    "Pillow RGBA": Image.fromarray(RGBA),
    "RGBA": RGBA,
    "floats to 1": RGB / 255,
    "floats to 255": RGB.astype(np.float32),
    "int64": RGB.astype(np.int64),
    "channels first": RGB.transpose(2, 0, 1),
    "a reversed view": RGB[::-1].copy()[::-1],
    "a tensor": torch.from_numpy(RGB),
    "a batch of one, as LeRobot has it": torch.from_numpy(RGB).permute(2, 0, 1)[None] / 255,
    "a list of one": [RGB],
}


def test_openvlas_own_start_up_snippet(golden_model, golden_io):
    image = Image.fromarray(golden_io[f"image_{golden_io['case_image'][0]}"])
    prompt, key = str(golden_io["case_prompt"][0]), str(golden_io["case_unnorm_key"][0])
    processor = golden_model.processor
    for inputs in (processor(prompt, image), processor(text=[prompt], images=[image], return_tensors="pt")):
        inputs = inputs.to("cpu", dtype=torch.float64)
        assert (inputs["input_ids"].dtype, inputs["pixel_values"].dtype) == (torch.long, torch.float64)
        action = golden_model.predict_action(**inputs, unnorm_key=key, do_sample=False, max_new_tokens=7)
        np.testing.assert_array_equal(action, golden_io["actions"][0])


@pytest.mark.parametrize("kind", SAME_IMAGE)
def test_an_image_is_the_same_however_it_is_held(model, kind):
    found, expected = (model.processor("Out:", image)["pixel_values"] for image in (SAME_IMAGE[kind], RGB))
    assert torch.equal(found, expected)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (RGB / 127.5 - 1, "not a normalised one"),
        (RGB * np.nan, "from nan"),
        (RGB / 7, "whole numbers"),
        (RGB.astype(np.uint16) * 257, "to 65535"),
        (Image.fromarray(RGB[:, :, 0].astype(np.uint16) * 257), "to 65535"),
        (np.zeros((6, 60, 80), np.uint8), "must have shape"),
        (np.zeros((2, 60, 80, 3), np.uint8), "must have shape"),
        (np.zeros((0, 80, 3), np.uint8), "must be a Pillow image"),
        ("frame.png", "not 'frame.png'"),
        (None, "not None"),
    ],
)
def test_what_is_no_camera_image_is_refused(model, image, cause):
    with pytest.raises(InputError, match=cause):
        model.act([image], [INSTRUCTION])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_new_tokens": 3}, "can only be 7"),
        ({"num_beams": 4}, "can only be 1"),
        ({"repetition_penalty": 1.2}, "does not support repetition_penalty"),
        ({"do_sample": True, "temperature": 0}, "temperature above 0"),
        ({"pixel_values": torch.zeros(1, 6, 224, 224)}, r"shape \(1, 6, 96, 96\)"),
        ({"pixel_values": torch.zeros(1, 6, 96, 96, dtype=torch.uint8)}, "floats"),
        ({"input_ids": torch.tensor([[1, 29871]])}, "another model's"),
        ({"input_ids": torch.ones(1, 5000, dtype=torch.long)}, "1 to 1536 tokens"),
        ({"input_ids": torch.ones(1, 5)}, "integers"),
    ],
)
def test_a_call_that_cannot_be_honoured_is_refused(model, inputs, change, cause):
    with pytest.raises(InputError, match=cause):
        model.predict_action(**{**inputs, **change})


def test_padding_and_a_mask_that_is_one_short_change_nothing(model, inputs):
    expected = model.predict_with_entropy(**inputs)
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    pad = torch.nn.functional.pad
    for input_ids, attention_mask in [
        (pad(ids, (2, 3)), pad(mask, (2, 3))),
        (pad(ids, (0, 1), value=model.space_token), mask),
    ]:
        found = model.predict_with_entropy(
            input_ids, pixel_values=inputs["pixel_values"], attention_mask=attention_mask
        )
        np.testing.assert_allclose(found.entropy, expected.entropy, atol=1e-4)


def test_an_empty_instruction_is_an_instruction(model):
    (prediction,) = model.act([RGB], [""])
    np.testing.assert_array_equal(
        prediction.action, model.predict_action(**model.processor(prompt_for(""), RGB))
    )


def test_mixed_up_arguments_are_named(model):
    with pytest.raises(InputError, match="prompt comes first"):
        model.processor(RGB, INSTRUCTION)
    with pytest.raises(InputError, match="a list of instructions"):
        model.act(RGB, INSTRUCTION)
    with pytest.raises(InputError, match="2 images for 1 instructions"):
        model.act([RGB, RGB], [INSTRUCTION])


def test_the_manuals_examples_run():
    page, names = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["action"].shape == names["second"].entropy.shape == (7,)
    np.testing.assert_array_equal(names["first"].action, names["action"])
