"""The default guard and the ready ones on OpenVLA's recorded episodes."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.cross_validate import (
    Figures,
    actions_alone,
    array_alarm,
    cross_validate,
    live_alarm,
    repeated_splits,
    splits_by_start,
    splits_by_task,
)
from scripts.ready_guards import ready_guard
from scripts.real_episodes import SUITES, read_pi05, read_suites
from scripts.starting_weights import learn, lessons_of
from vla_guard import ActionSpace, Guard, calibrate
from vla_guard.calibration.alarms import NO_ALARM
from vla_guard.calibration.weights import starting_weights
from vla_guard.core.actions import AXES
from vla_guard.episodes import Dataset


@pytest.fixture(scope="module")
def suites(reference):
    return read_suites(reference)


@pytest.fixture(scope="module")
def weights_without(suites):
    lessons = {suite: lessons_of(data) for suite, data in suites.items()}
    return {suite: learn([lessons[other] for other in SUITES if other != suite]) for suite in SUITES}


def test_failures_are_caught_early_on_every_suite(suites, weights_without):
    judges = (live_alarm, actions_alone(array_alarm))
    figures = np.array(
        [cross_validate(repeated_splits(suites[s], 2), judges, weights=weights_without[s]) for s in SUITES]
    )
    with_state, from_actions = (Figures(*mean) for mean in figures.mean(axis=0))
    assert with_state.steps_saved >= 0.55 and from_actions.steps_saved >= 0.45
    assert max(with_state.false_alarms, from_actions.false_alarms) <= 0.05
    assert figures[..., 2].min() >= 0.97


def test_a_ready_guard_carries_over_to_tasks_left_out_of_it(suites, weights_without):
    figures = []
    for suite in SUITES:
        guards = [
            (ready_guard(train, weights_without[suite]), test)
            for train, test in splits_by_task(suites[suite])
        ]
        alarms = [array_alarm(guard, episode) for guard, test in guards for episode in test]
        figures.append(Figures.of([episode for _, test in guards for episode in test], alarms))
    mean = Figures(*np.mean(figures, axis=0))
    assert mean.steps_saved >= 0.4 and mean.false_alarms <= 0.07 and mean.recall >= 0.97


@pytest.mark.parametrize("suite", SUITES)
def test_the_ready_guards_are_what_their_script_makes(suites, suite):
    shipped, rebuilt = Guard.load(suite), ready_guard(suites[suite], starting_weights())
    assert [rule.threshold for rule in shipped.rules] == pytest.approx([r.threshold for r in rebuilt.rules])
    figures = Figures.of(suites[suite].episodes, (live_alarm(shipped, e) for e in suites[suite].episodes))
    assert figures.false_alarms <= 0.05 and figures.recall == 1


@pytest.mark.parametrize("suite", SUITES)
def test_a_ready_guard_holds_no_routes_and_stops_a_frozen_arm(suite):
    guard = Guard.load(suite)
    assert not any(rule.scorer.inner.routes for rule in guard.rules)
    guard.reset(task="any instruction")
    assert any(guard.update([0.002] * 6 + [-1]).alarm for _ in range(guard.scorer.steps))
    assert guard.verdict.reason == "the arm is hardly moving, since step 0"


def as_absolute_targets(data):
    """Millimetres and degrees from a home pose, and a gripper that takes time to go from 850 to 0."""

    def convert(actions):
        targets = 300 + actions[:, :6].cumsum(axis=0) * ([50] * 3 + [29] * 3)
        closed = np.convolve(actions[:, 6] > 0, [0.5, 0.3, 0.2])[: len(actions)]
        return np.column_stack([targets, 850 * (1 - closed)])

    episodes = [replace(episode, actions=convert(episode.actions)) for episode in data.episodes]
    return Dataset(episodes, ActionSpace(AXES, absolute=True, grippers={"gripper": (850, 0)}))


def as_two_arms(data):
    """The second arm works, and the first only trembles."""
    rng = np.random.default_rng(0)

    def convert(actions):
        idle = rng.normal(0, 0.002, actions.shape) + np.array([0] * 6 + [-1])
        return np.hstack([idle, actions])

    names = [f"{side}_{axis}" for side in ("left", "right") for axis in AXES]
    space = ActionSpace(names, absolute=False, grippers={"left_gripper": (-1, 1), "right_gripper": (-1, 1)})
    return Dataset([replace(episode, actions=convert(episode.actions)) for episode in data.episodes], space)


@pytest.mark.parametrize("with_state", [True, False])
def test_other_action_spaces_save_as_much(real_episodes, with_state):
    data = real_episodes if with_state else real_episodes.without_signals()
    original, *others = (
        cross_validate(splits_by_start(form, seed=0))[0]
        for form in (data, as_absolute_targets(data), as_two_arms(data))
    )
    print(original, *others, sep="\n")
    for figures in others:
        assert figures.steps_saved >= original.steps_saved - 0.05
        assert figures.false_alarms <= 0.07 and figures.recall >= 0.97


def test_a_chunked_policy_keeps_the_bound(reference):
    (figures,) = cross_validate(repeated_splits(read_pi05(reference), 2), (array_alarm,))
    assert figures.false_alarms <= 0.05 and figures.recall == 1


def test_a_failure_alarms_again_after_a_hand_back(real_episodes):
    for train, test in splits_by_start(real_episodes, seed=0):
        guard = calibrate(train).guard
        for episode in (episode for episode in test if not episode.success):
            first = live_alarm(guard, episode)
            assert first != NO_ALARM
            guard.resume()
            assert any(guard.update(action).alarm for action in episode.actions[first + 1 :])
