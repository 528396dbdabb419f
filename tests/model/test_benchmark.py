import pytest

from tests.model.small_model import SMALL
from vla_guard.openvla import benchmark, fast
from vla_guard.openvla.decoding import run_layer
from vla_guard.openvla.random_weights import random_openvla


@pytest.fixture(autouse=True)
def small_model(monkeypatch):
    config = SMALL | {"image_sizes": [56, 56]}
    monkeypatch.setattr(
        benchmark, "random_openvla", lambda device, dtype: random_openvla(device, config, dtype)
    )


def test_each_case_takes_the_passes_that_it_is_named_for():
    found = benchmark.measure(device="cpu", batch_size=3, rounds=1)
    assert [(timing.passes, timing.actions) for timing in found.timings] == [
        *[(7, 1), (7, 1)],
        *[(1, 1), (4, 1), (7, 1)],
        (7, 3),
    ]
    assert all(timing.errors["logits"] < 1e-3 for timing in found.timings[1:])
    assert not found.failed_modes


def test_a_wrong_fast_path_is_reported(monkeypatch):
    monkeypatch.setattr(fast, "run_layer", lambda layer, hidden, *others: run_layer(layer, -hidden, *others))
    with pytest.warns(UserWarning, match="off the plain path"):
        found = benchmark.measure(device="cpu", rounds=1)
    assert sorted(found.failed_modes) == ["speculative static cache", "static cache"]
    assert {timing.mode for timing in found.timings[1:]} == {"plain path"}


def test_the_command_prints_each_case_beside_stock(cli):
    result = cli("benchmark", "--device", "cpu", "--rounds", 1)
    assert result.status == 0 and "stock OpenVLA" in result.out and "Passed: speculative" in result.out
    assert len(cli("benchmark", "--checkpoint", "demo", "--rounds", 1, "--json").json["timings"]) == 6
    assert "no CUDA GPU" in cli("benchmark", "--device", "cuda:99").err
