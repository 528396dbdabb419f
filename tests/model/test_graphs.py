"""Capture, replay, memory and falling back, on a stand-in for CUDA graphs."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.model import recorded_graphs
from vla_guard import SetupError, openvla
from vla_guard.openvla import fast, graphs
from vla_guard.openvla.decoding import decode, run_layer
from vla_guard.sim.suites import checkpoint_location

pytestmark = pytest.mark.filterwarnings("error:Decoding by")
INSTRUCTIONS = ["put the red block on the plate", "put the block", "put the blue block on the red plate"]


@pytest.fixture
def captures(model, monkeypatch):
    return recorded_graphs.install(monkeypatch)


@pytest.fixture(scope="module")
def plain():
    return openvla.load(checkpoint_location("demo"), "cpu", fast=False)


def assert_acts_as(plain, model, rows, seed=0):
    images = np.random.default_rng(seed).integers(0, 255, (rows, 96, 96, 3), dtype=np.uint8)
    instructions = [INSTRUCTIONS[(seed + row) % 3] for row in range(rows)]
    ours, expected = (
        each.act(images, instructions, features=True, drafters=[each.drafter] * rows)
        for each in (model, plain)
    )
    assert len(ours) == rows
    for found, right in zip(ours, expected):
        np.testing.assert_array_equal(found.action, right.action)
        np.testing.assert_allclose(found.entropy, right.entropy, atol=1e-3)
        np.testing.assert_allclose(found.features, right.features, atol=1e-3)


def test_after_a_warm_up_no_batch_or_instruction_captures_again(model, plain, captures):
    assert model.warm_up(7) == 7
    # Batches of 7, 4, 3, 2 and 1, and speculation's two passes, all in one pool and on one stream.
    assert len(captures) == 7 and all(each == captures[0] for each in captures)
    for rows in (1, 7, 1, 2, 5, 3, 1, 10):
        assert_acts_as(plain, model, rows, seed=rows)
        assert model.fast.latest.mode.graphed
        assert model.fast.latest.mode.speculative == (rows == 1)
    assert len(captures) == 7


def test_a_larger_graph_frees_the_smaller_ones_whose_memory_it_cannot_use(model, plain, captures):
    for rows in (2, 3, 2):
        assert_acts_as(plain, model, rows)
    first, second, third = (pool for pool, _ in captures)
    assert first is not second and second is third


def test_long_prompts_add_no_graphs(model, captures):
    model.act([np.zeros((9, 9, 3), np.uint8)], ["put the block " * 60])
    assert not captures and not model.fast.latest.mode.graphed


@pytest.mark.parametrize(
    "error", [torch.cuda.OutOfMemoryError("tried to allocate"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_out_of_memory_halves_the_batch_and_goes_on(model, plain, captures, monkeypatch, error):
    def small_gpu(network, batch, *others):
        if len(batch.lengths) > 2:
            raise error
        return decode(network, batch, *others)

    monkeypatch.setattr(fast, "decode", small_gpu)
    with pytest.warns(UserWarning, match="batches now hold") as said:
        assert_acts_as(plain, model, 8)
    assert [str(warning.message)[-2] for warning in said] == ["4", "2"]
    with pytest.warns(UserWarning, match="batches now hold"):
        assert model.warm_up(8) == 2
    assert not model.fast.failed_modes


def test_no_memory_for_one_row_is_a_setup_error(model, inputs, captures, monkeypatch):
    def full(*arguments):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(graphs.GraphedFunction, "_capture", full)
    with pytest.raises(SetupError, match="even one action"):
        model.predict_action(**inputs)


def test_a_missing_compiler_leaves_the_uncompiled_graph(model, plain, captures, monkeypatch):
    def no_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(fast, "_compiled_layer", lambda: no_compiler)
    with pytest.warns(UserWarning, match="compiled CUDA graph is off.*C compiler"):
        assert_acts_as(plain, model, 1)
    assert str(model.fast.latest.mode) == "speculative CUDA graph"


def test_a_failed_capture_is_not_followed_into_its_pool(model, plain, captures, monkeypatch):
    def reads_to_the_host(layer, hidden, *others):
        return run_layer(layer, hidden + 0 * hidden.sum().item(), *others)

    monkeypatch.setattr(fast, "_compiled_layer", lambda: reads_to_the_host)
    with pytest.warns(UserWarning, match="stream is capturing"):
        assert_acts_as(plain, model, 2)
    assert captures[0][0] is not captures[1][0]


def test_graphs_that_replay_stale_inputs_are_all_left(model, plain, captures, monkeypatch):
    monkeypatch.setattr(recorded_graphs.RecordedGraph, "replay", lambda self: None)
    with pytest.warns(UserWarning, match="off the plain path"):
        assert_acts_as(plain, model, 1)
    assert not any(mode.graphed for mode in model.fast.modes)


def test_a_users_hook_fires_though_there_is_a_graph(model, inputs, captures):
    model.predict_action(**inputs)
    calls = []
    model.language_model.model.layers[1].register_forward_hook(lambda *_: calls.append(1))
    model.predict_action(**inputs)
    assert len(calls) == 7


def test_a_graph_outlives_the_callers_modes_and_leaves_their_tensors_alone(model, plain, inputs, captures):
    with torch.inference_mode(), torch.autocast("cpu"):
        model.predict_action(**inputs)
    before = inputs["pixel_values"].clone()
    assert_acts_as(plain, model, 1)
    assert torch.equal(inputs["pixel_values"], before)


def test_threads_and_copies_get_their_own_actions(model, plain, captures):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_acts_as(plain, model, 1, seed), range(8)))
    twin = copy.deepcopy(model)
    model.projector.fc3.weight.zero_()
    assert_acts_as(plain, twin, 1)
