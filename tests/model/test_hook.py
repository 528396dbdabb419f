"""`guard.wrap` on a model that only a forward hook can read."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vla_guard import Guard, InputError, WindowScorer, action_entropy
from vla_guard.core.provenance import Provenance
from vla_guard.openvla.stock import StockOpenVLA
from vla_guard.policies.hook import entropy_and_fault
from vla_guard.policies.identity import identify
from vla_guard.policies.tokens import ActionTokens
from vla_guard.scoring import FlipScorer


@pytest.fixture
def stock(model):
    return StockOpenVLA(model)


@pytest.fixture
def guard():
    return Guard(WindowScorer(5), np.inf)


def force_token(model, token, at_call):
    calls = []

    def boost(module, arguments, logits):
        calls.append(None)
        if len(calls) % 7 == at_call % 7:
            logits[..., token] = 1e4

    model.language_model.lm_head.register_forward_hook(boost)


def assert_guarded_as_bare(model, guard, inputs, **options):
    torch.manual_seed(0)
    bare = model.predict_action(**inputs, **options)
    torch.manual_seed(0)
    np.testing.assert_array_equal(guard.wrap(model).predict_action(**inputs, **options), bare)
    assert not guard.verdict.alarm and guard.verdict.entropy.shape == (7,)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"do_sample": True, "top_k": 5}])
@pytest.mark.parametrize("which", ["model", "stock"])
def test_the_action_is_the_bare_models(request, which, guard, inputs, options):
    assert_guarded_as_bare(request.getfixturevalue(which), guard, inputs, **options)


def test_the_hook_and_our_own_decoder_read_the_same_entropy(model, stock, guard, inputs):
    guard.wrap(stock).predict_action(**inputs)
    np.testing.assert_allclose(guard.verdict.entropy, model.predict_with_entropy(**inputs).entropy, atol=1e-3)


def test_under_peft(stock, guard, inputs):
    peft = pytest.importorskip("peft")
    stock.config = {}
    adapted = peft.get_peft_model(stock, peft.LoraConfig(target_modules=["q_proj", "lm_head"]))
    assert_guarded_as_bare(adapted, guard, inputs)


def test_quantised_to_4_bits(stock, guard, inputs):
    bitsandbytes = pytest.importorskip("bitsandbytes", minversion="0.48")
    for layer in stock.language_model.model.layers:
        for name, linear in list(layer.mlp.named_children())[:3]:
            small = bitsandbytes.nn.Linear4bit(
                linear.in_features, linear.out_features, False, quant_type="nf4"
            )
            small.load_state_dict(linear.state_dict())
            setattr(layer.mlp, name, small.to("cpu"))
    assert stock.language_model.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    assert_guarded_as_bare(stock, guard, inputs)


def test_in_bfloat16(stock, guard, inputs):
    assert_guarded_as_bare(
        stock.bfloat16(), guard, inputs | {"pixel_values": inputs["pixel_values"].bfloat16()}
    )


def test_no_logits_and_no_hooks_outlive_the_call(stock, guard, inputs):
    head, outputs = stock.language_model.lm_head, []
    with head.register_forward_hook(lambda module, arguments, logits: outputs.append(weakref.ref(logits))):
        guard.wrap(stock).predict_action(**inputs)
    gc.collect()
    assert [output() for output in outputs] == [None] * 7
    assert not head._forward_hooks and "generate" not in vars(stock)


@pytest.mark.parametrize(("which", "own_copies"), [("model", 0), ("stock", 1)])
def test_one_copy_to_the_host(request, guard, inputs, monkeypatch, which, own_copies):
    policy, copies = guard.wrap(request.getfixturevalue(which)), []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(None) or tensor)
    policy.predict_action(**inputs)
    assert len(copies) == own_copies + 1


def test_detach_and_chained_calls(stock, guard, inputs):
    policy = guard.wrap(stock).eval()
    policy.predict_action(**inputs)
    assert policy.detach() is stock
    policy.predict_action(**inputs)
    assert guard.verdict.step == 0


def test_the_gripper_is_scored_as_executed_and_returned_as_predicted(stock, inputs):
    guard = Guard(FlipScorer(1, [0] * 6 + [1]), np.inf)
    policy, seen = guard.wrap(stock), []
    for bin_ in (0, 128):
        force_token(stock, stock.vocab_size - 256 + bin_, at_call=7)
        seen.append((policy.predict_action(**inputs)[-1].round(3), guard.verdict.score))
        stock.language_model.lm_head._forward_hooks.clear()
    assert seen == [(0.996, 0), (0, 1)]


def test_an_unseen_image_alarms(stock, guard, inputs):
    guard.wrap(stock).predict_action(inputs["input_ids"])
    assert "never saw the image" in guard.verdict.reason


@pytest.mark.parametrize(
    ("which", "token", "reason"),
    [("stock", 2, "ended early"), ("stock", 5, "outside the action range"), ("model", 2, "outside the")],
)
def test_a_token_that_is_no_action_alarms(request, guard, inputs, which, token, reason):
    model = request.getfixturevalue(which)
    force_token(model, token, at_call=3)
    guard.wrap(model).predict_action(**inputs)
    assert guard.verdict.alarm and reason in guard.verdict.reason


def test_nan_logits_alarm(stock, guard, inputs):
    stock.projector.fc1.weight.fill_(np.nan)
    guard.wrap(stock).predict_action(**inputs)
    assert guard.verdict.alarm


def test_a_hook_that_never_fires_alarms(stock, guard, inputs):
    stock.predict_action = lambda **inputs: np.zeros(7)
    guard.wrap(stock).predict_action(**inputs)
    assert "never fired" in guard.verdict.reason


def test_openvla_oft_is_refused_by_name(stock, guard):
    stock.predict_action = lambda input_ids, action_head=None: None
    with pytest.raises(InputError, match="OpenVLA-OFT"):
        guard.wrap(stock)


def test_a_model_that_plainly_differs_is_refused(model, stock):
    def calibrated_on(identity):
        return Guard(WindowScorer(5), 1, provenance=Provenance(7, 20, 5, "entropy", 0.05, model=identity))

    calibrated_on(identify(model, None)).wrap(stock)
    other = calibrated_on(replace(identify(model, None), action_low=[-9] * 7))
    with pytest.raises(InputError, match="another model: its action statistics"):
        other.wrap(stock)
    other.wrap(stock, allow_other_model=True)


@pytest.mark.parametrize("padding", [0, 3])
def test_the_official_class_never_gets_a_mask_that_it_would_leave_one_short(stock, guard, inputs, padding):
    """As on transformers 4.53, where that mask silently changes the logits."""
    guard.wrap(stock).predict_action(**inputs)
    expected, generate = guard.verdict.entropy, stock.generate

    def generate_as_on_4_53(input_ids, pixel_values, attention_mask=None, **options):
        is_short = attention_mask is not None and attention_mask.shape != input_ids.shape
        return generate(input_ids, -pixel_values if is_short else pixel_values, **options)

    stock.generate = generate_as_on_4_53
    padded = {
        name: torch.nn.functional.pad(inputs[name], (0, padding)) for name in ("input_ids", "attention_mask")
    }
    guard.wrap(stock).predict_action(**{**inputs, **padded})
    np.testing.assert_array_equal(guard.verdict.entropy, expected)


@given(
    seed=st.integers(0, 1000),
    spread=st.sampled_from([0, 0.1, 5, 200]),
    masked=st.integers(0, 255),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
)
def test_entropies_read_on_the_device_are_those_of_the_array_form(seed, spread, masked, dtype):
    tokens = ActionTokens(end=300)
    rows = (torch.randn(7, 320, generator=torch.Generator().manual_seed(seed)) * spread).to(dtype)
    rows[seed % 7, tokens.start : tokens.start + masked] = -torch.inf
    entropy, fault = entropy_and_fault(list(rows), torch.tensor([299] * 6 + [300]), tokens)
    expected = action_entropy(rows[:, tokens.start : tokens.end].double().numpy())
    np.testing.assert_allclose(entropy, expected, atol=1e-5, equal_nan=False)
    assert "token 300 for axis 6" in fault
