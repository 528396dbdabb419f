"""The CUDA path at the 7B shape. Without a GPU, what needs no CUDA graph runs on a small model."""

import numpy as np
import pytest
import torch

from scripts.random_openvla import SMALL, random_inputs, random_openvla
from scripts.stock_openvla import StockOpenVLA
from vla_guard import Guard, WindowScorer
from vla_guard.openvla.decoding import Batch, decode
from vla_guard.openvla.plain import decode_plainly
from vla_guard.openvla.self_check import HALF_PRECISION_LIMITS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_cuda = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA GPU")
pytestmark = pytest.mark.filterwarnings("error:Decoding by")


@pytest.fixture(scope="module")
def model():
    return random_openvla(DEVICE) if DEVICE == "cuda" else random_openvla(DEVICE, SMALL)


@pytest.mark.parametrize("rows", [1, 3])
@torch.no_grad()
def test_every_row_matches_the_plain_path(model, rows):
    prompts, pixels = random_inputs(rows, 1, DEVICE)
    for prompt, image, ids, logits in zip(prompts, pixels, *model.decode(prompts, pixels)[:2]):
        chosen = iter(torch.tensor(ids, device=DEVICE)[:, None, None])
        plain = decode_plainly(
            model, [*prompt, model.space_token], image, 7, model.tokens, lambda _, chosen=chosen: next(chosen)
        )
        expected = plain[:, : model.tokens.bins].cpu().numpy()
        assert np.sqrt(np.mean((logits - expected) ** 2)) < HALF_PRECISION_LIMITS.logits * expected.std()


def test_the_hook_reads_a_stock_model(model):
    (prompt,), pixels = random_inputs(1, 2, DEVICE)
    inputs = {"input_ids": torch.tensor([prompt], device=DEVICE), "pixel_values": pixels}
    guard, stock = Guard(WindowScorer(5), np.inf), StockOpenVLA(model)
    np.testing.assert_array_equal(guard.wrap(stock).predict_action(**inputs), stock.predict_action(**inputs))
    assert not guard.verdict.alarm
    assert guard.verdict.entropy[0] == pytest.approx(model.predict_with_entropy(**inputs).entropy[0], abs=0.1)


@needs_cuda
def test_a_new_instruction_replays_the_same_graph(model):
    first = model.decode(*random_inputs(1, 0, DEVICE))[1]
    graphs = len(model.fast._runners)
    assert not np.array_equal(model.decode(*random_inputs(1, 5, DEVICE))[1], first)
    np.testing.assert_array_equal(model.decode(*random_inputs(1, 0, DEVICE))[1], first)
    assert len(model.fast._runners) == graphs


@needs_cuda
@torch.no_grad()
def test_decoding_never_waits_for_the_gpu(model):
    prompts, pixels = random_inputs(1, 0, DEVICE)
    batch = Batch(torch.tensor(prompts, device=DEVICE), torch.tensor([20], device=DEVICE), pixels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        packed, _ = decode(model, batch, 7, model.tokens)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert packed.isfinite().all()
