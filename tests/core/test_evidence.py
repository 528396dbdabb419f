from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vla_guard import ActionSpace, InputError
from vla_guard.core.space import default_space
from vla_guard.core.step import Trajectory
from vla_guard.scoring import DeadlineScorer, EvidenceScorer, TimerScorer
from vla_guard.scoring.clues import CLUES
from vla_guard.scoring.kinds import build_score, describe_score
from vla_guard.scoring.norms import Norms, travel_axes
from vla_guard.scoring.routes import Routes
from vla_guard.scoring.smoothing import newest_share, running_mean


def random_trajectory(rng, space, steps):
    actions = rng.normal(0, 0.3, (steps, space.dof)) * rng.choice([0, 1, 1], (steps, 1))
    actions[:, space.gripper_axes] = np.sin(
        rng.uniform(0, 1, (steps, len(space.gripper_axes))).cumsum(axis=0)
    )
    signals = {
        "position": rng.normal(0, 0.01, (steps, 3)).cumsum(axis=0),
        "target": actions.cumsum(axis=0),
        "gripper_width": rng.uniform(0.01, 0.08, (steps, len(space.grippers) or 2)),
    }
    return Trajectory("task", True, actions, rng.uniform(0, 2, actions.shape), signals)


def fitted(successes, space, state, with_routes, limits=None):
    norms = Norms.of(successes, space, state)
    routes = {"task": Routes.of(norms.batch(successes), norms.steps)} if with_routes else None
    return EvidenceScorer(dict.fromkeys(CLUES, 1.0), norms, routes, limits, level=20).for_task("task")


@st.composite
def scorers_and_episodes(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    names = [f"axis{axis}" for axis in range(draw(st.integers(1, 8)))]
    space = ActionSpace(
        names, absolute=False, grippers=dict.fromkeys(draw(st.sets(st.sampled_from(names))), (-1, 1))
    )
    successes = [
        random_trajectory(rng, space, steps)
        for steps in draw(st.lists(st.integers(1, 60), min_size=1, max_size=4))
    ]
    state = draw(st.sampled_from([None, "position", "target"]))
    limits = draw(st.sampled_from([None, {"empty_hold": 0.1, "empty_carry": 0.1}]))
    scorer = fitted(successes, space, state, draw(st.booleans()), limits)
    episode = random_trajectory(rng, space, draw(st.integers(1, 150)))
    episode.signals["gripper_width"] = episode.signals["gripper_width"].repeat(8, axis=0)[: len(episode)]
    episode.signals["gripper_width"][rng.random(len(episode)) < 0.1] = 0.001
    return scorer, episode


@given(scorers_and_episodes())
def test_the_array_form_equals_streaming_and_survives_a_file(case):
    evidence, episode = case
    scorer = DeadlineScorer([evidence], 40, 2.0)
    reloaded = build_score(describe_score(scorer)).for_task("task")
    streamed = [
        reloaded.advance(action, nats, **{name: episode.signals[name][step] for name in scorer.signals})
        for step, (action, nats) in enumerate(zip(episode.actions.tolist(), episode.entropy.tolist()))
    ]
    np.testing.assert_allclose(scorer.score(episode), streamed, atol=1e-5)
    np.testing.assert_allclose(sum(scorer.evidence(episode).values()), streamed, atol=1e-5)
    assert reloaded.explain().at(len(episode) - 1)


@given(st.floats(0, 300), st.integers(1, 2000))
def test_a_running_mean_is_its_recursion(memory, steps):
    values, share = np.random.default_rng(0).normal(size=steps) * 1e6, newest_share(memory)
    means = [0.0]
    for value in values:
        means.append(means[-1] + share * (value - means[-1]))
    np.testing.assert_allclose(running_mean(values, share), means[1:], atol=1e-4)


SPACE = default_space(7)
EPISODES = [random_trajectory(np.random.default_rng(seed), SPACE, 50) for seed in range(5)]


@pytest.mark.parametrize("unit", [0.001, 1000])
def test_the_score_has_no_units(unit):
    def converted(episode):
        signals = {name: rows * unit for name, rows in episode.signals.items()}
        return replace(episode, actions=episode.actions * ([unit] * 3 + [57] * 3 + [1]), signals=signals)

    expected = fitted(EPISODES[1:], SPACE, "position", True).score(EPISODES[0])
    new, *successes = map(converted, EPISODES)
    np.testing.assert_allclose(fitted(successes, SPACE, "position", True).score(new), expected, atol=0.02)


def test_a_freeze_scores_the_same_at_any_control_rate():
    def score_after_a_freeze(rate):
        def episode(shift, frozen):
            phase = np.linspace(0, 3, 50 * rate)[:, None] + np.arange(7) + shift
            return Trajectory("task", True, np.vstack([np.sin(phase) / rate, np.zeros((frozen * rate, 7))]))

        scorer = fitted([episode(shift, 0) for shift in (0, 0.1, 0.2)], SPACE, None, True)
        return scorer.score(episode(0.05, 30))[-1]

    assert score_after_a_freeze(10) == pytest.approx(score_after_a_freeze(1), rel=0.05)


@pytest.mark.parametrize(
    ("names", "travel"),
    [
        (["x", "y", "z", "roll", "pitch", "yaw"], [0, 1, 2]),
        (["left_x", "left_rx", "right_x", "right_yaw"], [0, 2]),
        (["shoulder_pitch", "elbow", "wrist_roll"], [0, 1, 2]),
    ],
)
def test_a_hands_rotations_are_left_out_and_joints_are_not(names, travel):
    assert travel_axes(ActionSpace(names, absolute=False)) == travel


def test_the_deadline_runs_on_across_a_hand_back():
    scorer = DeadlineScorer([TimerScorer()], steps=10, level=100)
    for elapsed, quiet_steps in ((0, 10), (7, 3), (30, 5)):
        resumed = scorer.for_task(None)
        resumed.resume(elapsed)
        alarms = [resumed.update([0.0]) > 100 for _ in range(12)]
        assert alarms.index(True) == quiet_steps


@pytest.mark.parametrize(
    ("section", "field", "value"),
    [
        ("weights", "stall", -1.0),
        ("weights", "luck", 1.0),
        ("norms", "travel_axes", [7]),
        ("norms", "speed", 0.0),
        ("norms", "grip_ranges", [[1.0, 1.0]]),
        ("norms", "empty_widths", [float("nan")]),
        ("norms", "state", None),
    ],
)
def test_impossible_settings_are_refused(section, field, value):
    episodes = [replace(e, signals={"joints": e.actions}) for e in EPISODES]
    settings = fitted(episodes, SPACE, "joints", True).settings()
    settings[section][field] = value
    with pytest.raises(InputError):
        EvidenceScorer(**settings)
