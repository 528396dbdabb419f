"""What the CUDA path rests on, checked without a GPU."""

import numpy as np
import pytest
import torch

from vla_guard.openvla import fast
from vla_guard.openvla.decoding import Batch, decode, run_layer
from vla_guard.openvla.drafts import Drafter
from vla_guard.openvla.speculation import SpeculativeDecoder

pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs a newer torch.compile")


def batch(rows, width):
    lengths = torch.arange(rows) % 3 + width - 2
    return Batch(torch.randint(10, (rows, width)), lengths, torch.randn(rows, 6, 96, 96))


def counting_compile(function, graphs, **options):
    torch.compiler.reset()

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    return torch.compile(function, backend=backend, fullgraph=True, **options)


@torch.no_grad()
def test_a_whole_action_is_one_graph_whatever_the_instruction(model):
    graphs = []
    compiled = counting_compile(lambda inputs: decode(model, inputs, 7, model.tokens), graphs)
    for inputs in (batch(2, 9), batch(2, 9)._replace(lengths=torch.tensor([3, 5]))):
        torch.testing.assert_close(compiled(inputs), decode(model, inputs, 7, model.tokens))
    assert len(graphs) == 1


@torch.no_grad()
def test_layers_and_batch_sizes_share_their_compilations(model):
    graphs = []
    layer = counting_compile(run_layer, graphs, dynamic=True)
    for rows, width in ((1, 9), (2, 9), (4, 9), (12, 20)):
        decode(model, batch(rows, width), 7, model.tokens, layer)
    SpeculativeDecoder(model, 7, model.tokens, 32, layer)(batch(1, 48), Drafter(model.tokens))
    # The prefill and the decode step, for one row and for several, and the two speculative passes.
    assert len(graphs) <= 6


@torch.no_grad()
def test_nothing_is_read_back_to_the_host(model):
    # A tensor on the meta device has no values, so any read of one raises.
    inputs = Batch(*(tensor.to("meta") for tensor in batch(3, 9)))
    assert decode(model.to("meta"), inputs, 7, model.tokens).packed.shape[:2] == (3, 7)


def test_the_unused_last_vision_block_is_not_computed(model, inputs):
    model.vision_backbone.featurizer.blocks[-1].forward = lambda *_: pytest.fail("it ran")
    model.predict_action(**inputs)


def test_with_every_fast_mode_wrong_the_plain_path_serves(model, inputs, monkeypatch):
    expected = model.predict_action(**inputs)
    monkeypatch.setattr(fast, "run_layer", lambda layer, hidden, *others: run_layer(layer, -hidden, *others))
    model.fast = fast.FastDecoder(model, model.tokens)
    with pytest.warns(UserWarning, match="off the plain path"):
        np.testing.assert_array_equal(model.predict_action(**inputs), expected)
    assert model.fast.latest is None
