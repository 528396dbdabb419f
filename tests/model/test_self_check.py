"""In bfloat16, the self-check passes the right path and rejects each known way of being wrong."""

from functools import partial

import pytest
import torch

from tests.model.small_model import SMALL
from vla_guard import openvla
from vla_guard.openvla.decoding import CachedLlama, decode
from vla_guard.openvla.random_weights import random_openvla
from vla_guard.openvla.self_check import Disagreement, SelfCheck
from vla_guard.openvla.speculation import SpeculativeDecoder
from vla_guard.sim.suites import checkpoint_location

SEEDS = range(20)
ROWS, WIDTH = 3, 48


@pytest.fixture(scope="module", params=["trained", "random"])
def model(request):
    if request.param == "trained":
        return openvla.load(checkpoint_location("demo"), "cpu", "bfloat16")
    return random_openvla("cpu", SMALL | {"image_sizes": [56, 56]})


def check(model, rows, seed, spoil=lambda batch: batch):
    """One row is decoded speculatively, as it would be in use."""
    speculate = SpeculativeDecoder(model, 7, model.tokens, 16)

    def runner(batch, drafter):
        return speculate(spoil(batch), drafter) if rows == 1 else decode(model, spoil(batch), 7, model.tokens)

    with torch.no_grad():
        return SelfCheck(model, model.tokens, rows, WIDTH, seed).run(runner, speculative=rows == 1)


def position_off_by_one(monkeypatch, row):
    run = CachedLlama.run

    def shifted(self, hidden, positions, first_slot, visible):
        positions = positions.clone()
        if visible is not None:
            # Only the tokens after the prompt.
            positions[row, self.prompt_slots - first_slot :] += 1
        return run(self, hidden, positions, first_slot, visible)

    monkeypatch.setattr(CachedLlama, "run", shifted)
    return {}


def visible_padding(monkeypatch, row):
    in_prompt = CachedLlama.in_prompt

    def one_too_many(self):
        visible = in_prompt(self)
        visible[row, self.prompt_slots - 1] = True
        return visible

    monkeypatch.setattr(CachedLlama, "in_prompt", one_too_many)
    return {}


def wrong_image(monkeypatch, row):
    def spoil(batch):
        images = batch.pixel_values.clone()
        images[row] = images[row - 1] if len(images) > 1 else images[row].flip(1, 2)
        return batch._replace(pixel_values=images)

    return {"spoil": spoil}


@pytest.mark.parametrize("rows", [1, ROWS])
def test_the_right_path_passes(model, rows):
    for seed in SEEDS:
        errors = check(model, rows, seed)
        assert errors.positions < 0.02 and errors.logits < 0.1


@pytest.mark.parametrize(("rows", "row"), [(1, 0), *((ROWS, row) for row in range(ROWS))])
@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (position_off_by_one, "positions"),
        (wrong_image, "image"),
        (visible_padding, "padding|logits|features"),
    ],
)
def test_a_fault_in_any_one_row_is_rejected(model, monkeypatch, plant, cause, rows, row):
    faulty = partial(check, model, rows, **plant(monkeypatch, row))
    for seed in SEEDS:
        with pytest.raises(Disagreement, match=cause):
            faulty(seed)
