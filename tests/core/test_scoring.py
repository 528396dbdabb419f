import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vla_guard import InputError, WindowScorer, action_entropy
from vla_guard.scoring import FlipScorer, HighestScorer, TimerScorer
from vla_guard.scoring.format_1 import Motion, describe


def equation_8(actions, entropy, step, window, alpha, beta):
    """The paper's score for the window that ends at `step`, term by term."""
    dof, terms = actions.shape[1], []
    for t in range(max(0, step - window + 1), step + 1):
        for d in range(dof):
            flipped = t > 0 and (actions[t, d] >= 0) != (actions[t - 1, d] >= 0)
            weight = 1 if alpha is None else alpha if flipped else 1 - alpha
            terms.append((1 / dof if beta is None else beta[d]) * weight * entropy[t, d])
    return math.fsum(terms) / window


@st.composite
def episodes_and_parameters(draw):
    shape = draw(st.integers(1, 40)), draw(st.integers(1, 9))
    actions = draw(arrays(float, shape, elements=st.sampled_from([0.0, -0.0]) | st.floats(-1, 1)))
    entropy = draw(arrays(float, shape, elements=st.floats(0, math.log(256))))
    beta = st.lists(st.floats(0, 10), min_size=shape[1], max_size=shape[1])
    parameters = draw(st.tuples(st.integers(1, 50), st.none() | st.floats(0, 1), st.none() | beta))
    return actions, entropy, parameters


@given(episodes_and_parameters())
def test_streaming_equals_equation_8(case):
    actions, entropy, parameters = case
    scorer = WindowScorer(*parameters)
    for step in range(len(actions)):
        score = scorer.update(action=actions[step], entropy=entropy[step])
        assert score == pytest.approx(equation_8(actions, entropy, step, *parameters), abs=1e-9)


@given(episodes_and_parameters())
def test_array_forms_equal_streaming(case):
    actions, entropy, (window, alpha, beta) = case
    parts = [WindowScorer(window, alpha, beta), FlipScorer(window, beta), TimerScorer()]
    for scorer in (*parts, HighestScorer(parts, [1.0, 0.3, 20.0])):
        scorer.reset()
        streamed = [scorer.update(action, nats) for action, nats in zip(actions, entropy)]
        np.testing.assert_allclose(scorer.trace(actions, entropy), streamed, atol=1e-9)


@given(episodes_and_parameters())
def test_motion_features_stream_as_they_are_stored(case):
    actions = case[0]
    motion = Motion(actions.shape[1])
    np.testing.assert_allclose(
        [motion.advance(row) for row in actions.tolist()], describe(actions), atol=1e-9
    )


def test_no_drift_after_ten_million_steps():
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(10_000, 2))
    # Huge terms beside tiny ones are what a floating-point running sum cannot forget.
    entropy = 10 ** rng.uniform(-6, 6, actions.shape)
    entropy[-200:] = rng.uniform(0, 5, (200, 2))
    scorer, steps = WindowScorer(60, 0.9, [1, 7]), list(zip(actions.tolist(), entropy.tolist()))
    for _ in range(1000):
        for step in steps:
            score = scorer.advance(*step)
    assert score == pytest.approx(equation_8(actions, entropy, 9999, 60, 0.9, [1, 7]), abs=1e-9)


def test_memory_does_not_grow_with_the_episode():
    scorer = WindowScorer(50, 0.9)

    def memory_after(steps):
        for step in range(steps):
            scorer.update([step % 3 - 1.0] * 7, [0.5] * 7)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    early, late = memory_after(500), memory_after(5000)
    tracemalloc.stop()
    assert late - early < 5000


def test_reset_forgets_the_last_sign():
    scorer = WindowScorer(1, alpha=1.0)
    scorer.update([1.0], [1.0])
    scorer.reset()
    assert scorer.update([-1.0], [1.0]) == 0


def test_a_refused_step_changes_nothing():
    scorer = WindowScorer(2)
    scorer.update([1, 1], [1, 1])
    for action, entropy in (([1], [1]), ([1, 1], [1, math.nan]), ([1, 1], None), ([[1, 1]], [1, 1])):
        with pytest.raises(InputError):
            scorer.update(action, entropy)
    assert scorer.update([1, 1], [3, 3]) == 2


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (10**7,), (5, 1.5), (5, math.nan), (5, 0.5, [1, -1])])
def test_impossible_parameters_are_named(arguments):
    with pytest.raises(InputError, match=("window", "alpha", "beta")[len(arguments) - 1]):
        WindowScorer(*arguments)


@given(arrays(float, (3, 256), elements=st.floats(-40, 40)), st.floats(-1e4, 1e4))
def test_entropy_is_shannons_whatever_the_offset(logits, offset):
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    expected = -(shares * np.log(shares)).sum(axis=1)
    np.testing.assert_allclose(action_entropy(logits + offset), expected, atol=1e-9)
    np.testing.assert_allclose(action_entropy(logits.astype(np.float32)), expected, atol=1e-5)


def test_entropy_of_masked_and_broken_logits():
    assert action_entropy([0, 0, -np.inf]) == pytest.approx(math.log(2))
    assert np.isnan(action_entropy([[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])).all()
