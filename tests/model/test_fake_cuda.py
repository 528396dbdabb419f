"""The 7B shape on CUDA tensors that hold no data. A stray CPU tensor, or a read to the host, raises."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from vla_guard.openvla.decoding import Batch, CachedLlama, decode, run_layer
from vla_guard.openvla.network import CONFIG_7B, Network, weightless
from vla_guard.openvla.speculation import first_pass, later_pass
from vla_guard.policies.tokens import ActionTokens

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")
TOKENS = ActionTokens()
PACKED = 256 + 1 + 4096
NODES = 32


def on_cuda(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="cuda:0")


def batch(rows):
    return Batch(
        on_cuda(rows, 48, dtype=torch.long), on_cuda(rows, dtype=torch.long), on_cuda(rows, 6, 224, 224)
    )


@pytest.fixture(scope="module")
def network():
    with weightless():
        network = Network(CONFIG_7B).eval()
    with FakeTensorMode(), torch.no_grad():
        for module in network.modules():
            for name, parameter in module.named_parameters(recurse=False):
                module._parameters[name] = on_cuda(*parameter.shape)
            for name, buffer in module.named_buffers(recurse=False):
                module._buffers[name] = on_cuda(*buffer.shape, dtype=buffer.dtype)
        yield network


def test_a_batch_stays_on_the_gpu(network):
    packed, keys = decode(network, batch(4), 7, TOKENS)
    assert (packed.shape, packed.device.type) == ((4, 7, PACKED), "cuda")
    assert keys.shape == (4, 256 + 48 + 6, 128)


def test_both_speculative_passes_stay_on_the_gpu(network):
    draft = on_cuda(1, NODES, dtype=torch.long), on_cuda(NODES, NODES, dtype=torch.bool)
    llama, first = first_pass(network, TOKENS, run_layer, *batch(1), *draft)
    later = later_pass(TOKENS, *draft, llama=llama)
    assert (first.shape, later.shape, later.device.type) == ((1 + NODES, PACKED), (NODES, PACKED), "cuda")


def test_a_planted_cpu_tensor_is_caught(network, monkeypatch):
    monkeypatch.setattr(
        CachedLlama, "in_prompt", lambda self: torch.ones(1, len(self.slots), dtype=torch.bool)
    )
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        decode(network, batch(1), 2, TOKENS)
