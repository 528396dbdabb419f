"""The CUDA path at the 7B shape. Without a GPU, what needs no CUDA graph runs on a small model."""

import numpy as np
import pytest
import torch

from scripts.benchmark.model import random_inputs
from tests.model.small_model import SMALL
from vla_guard import Guard, WindowScorer
from vla_guard.openvla.decoding import Batch, decode
from vla_guard.openvla.devices import GIB, release_memory
from vla_guard.openvla.plain import decode_plainly
from vla_guard.openvla.random_weights import random_openvla
from vla_guard.openvla.self_check import HALF_PRECISION_LIMITS
from vla_guard.openvla.stock import StockOpenVLA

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
    model.warm_up()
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


def test_speculation_gives_the_first_logits_of_greedy_decoding_in_fewer_passes(model):
    inputs, drafter = random_inputs(1, 3, DEVICE), model.new_drafter()
    # Only the first token's, since in half precision a near tie may send the later ones apart.
    expected = model.decode(*inputs).logits[0, 0]
    for _ in range(4):
        logits = model.decode(*inputs, drafters=[drafter]).logits[0, 0]
        assert np.sqrt(np.mean((logits - expected) ** 2)) < HALF_PRECISION_LIMITS.logits * expected.std()
    assert model.fast.latest.mode.speculative and model.fast.latest.run.passes < 7


@needs_cuda
def test_the_graphs_of_all_batch_sizes_take_little_more_memory_than_the_largest(model):
    def held_after(work):
        model.reset_fast_path()
        release_memory()
        before = torch.cuda.memory_reserved()
        work()
        release_memory()
        return torch.cuda.memory_reserved() - before

    largest = held_after(lambda: model.decode(*random_inputs(8, 0, DEVICE)))
    assert held_after(lambda: model.warm_up(8)) < 1.5 * largest


@needs_cuda
def test_out_of_memory_halves_the_batch(model):
    model.reset_fast_path()
    release_memory()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 3 * GIB) / total)
    try:
        with pytest.warns(UserWarning, match="ran out of memory"):
            assert model.decode(*random_inputs(32, 0, DEVICE)).ids.shape == (32, 7)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.fast.batch_limit < 32
