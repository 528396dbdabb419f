"""What the CUDA path rests on, checked without a GPU."""

import numpy as np
import pytest
import torch

from vla_guard.openvla import fast
from vla_guard.openvla.decoding import Batch, decode, run_layer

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
    # The prefill and the decode step, for one row and for several.
    assert len(graphs) <= 4


@torch.no_grad()
def test_nothing_is_read_back_to_the_host(model):
    # A tensor on the meta device has no values, so any read of one raises.
    inputs = Batch(*(tensor.to("meta") for tensor in batch(3, 9)))
    assert decode(model.to("meta"), inputs, 7, model.tokens).shape[:2] == (3, 7)


def test_unused_blocks_and_positions_are_not_computed(model, inputs):
    model.vision_backbone.featurizer.blocks[-1].register_forward_hook(lambda *_: pytest.fail("it ran"))
    positions = []
    model.get_output_embeddings().register_forward_hook(lambda _, __, out: positions.append(out.shape[1]))
    model.predict_action(**inputs)
    assert positions == [1] * 7


def test_a_wrong_fast_path_is_caught_and_left(model, inputs, monkeypatch):
    expected = model.predict_action(**inputs)

    def blind(network, inputs, **options):
        return decode(network, inputs._replace(pixel_values=0 * inputs.pixel_values), **options)

    monkeypatch.setattr(fast, "decode", blind)
    model.fast = fast.FastDecoder(model, model.tokens, 96)
    with pytest.warns(UserWarning, match="off the plain path"):
        np.testing.assert_array_equal(model.predict_action(**inputs), expected)
