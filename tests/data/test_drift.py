from dataclasses import replace

import numpy as np
import pytest

from scripts.synthetic import make_dataset
from vla_guard import Guard, calibrate, evaluate
from vla_guard.core.provenance import Provenance
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes import Episode, Outcome
from vla_guard.episodes.record import Alarm
from vla_guard.evaluation import drift
from vla_guard.evaluation.drift import DriftCheck, chance_of_at_least
from vla_guard.guard import Rule
from vla_guard.scoring import TimerScorer

TASKS = [f"task {number}" for number in range(10)]


def guard_of(successes=79, failures=21, rate=0.05):
    rules = [Rule(TimerScorer(), 100, frozenset(TASKS)), Rule(TimerScorer(), 100)]
    return Guard.from_rules(rules, provenance=Provenance(7, successes, failures, "timer", rate))


def notice_after(guard, episodes):
    check = DriftCheck(guard)
    notices = [check.add(*episode) for episode in episodes]
    assert sum(map(bool, notices)) == bool(check.notice)
    return check.notice


def test_the_tail_of_a_uniform_rate_is_even():
    """Beta(1, 1) makes every count from 0 to 9 as likely as the others."""
    assert [chance_of_at_least(count, 9, 0.5, 2) for count in (0, 1, 9)] == pytest.approx([1, 0.9, 0.1])


@pytest.mark.parametrize("successes", [19, 59, 199, 1999])
def test_looking_after_every_episode_troubles_under_one_unchanged_run_in_twenty(successes):
    """Exact: follows the chance of each count of false alarms, the threshold's own luck included."""
    weight, trusted = successes + 1, min(successes, drift.TRUSTED_SUCCESSES) + 1
    unnoticed, limit = np.ones(1), 1
    for seen in range(drift.WINDOW):
        next_alarms = (0.05 * weight + np.arange(len(unnoticed))) / (weight + seen)
        unnoticed = np.append(unnoticed * (1 - next_alarms), 0) + np.append(0, unnoticed * next_alarms)
        limit += chance_of_at_least(limit, seen + 1, 0.05, trusted) >= drift.LEVEL
        unnoticed = unnoticed[:limit]
    assert 1 - unnoticed.sum() < 0.04


def test_a_rate_that_a_small_calibration_allows_is_drift_for_a_large_one():
    episodes = [(TASKS[0], number % 6 == 5, True) for number in range(300)]
    assert notice_after(guard_of(successes=19), episodes) is None
    assert "and was calibrated for 5%. Calibrate again" in notice_after(guard_of(successes=400), episodes)


def test_a_change_after_a_long_good_run_is_noticed():
    good = [(TASKS[0], number % 50 == 49, True) for number in range(5000)]
    assert notice_after(guard_of(), good) is None
    assert notice_after(guard_of(), good + [(TASKS[0], True, True)] * 200)


def test_ordinary_failures_in_a_stopped_run_are_not_drift_even_with_the_hardest_tasks_first():
    rng = np.random.default_rng(0)
    failure_rates = [0.9, 0.6, 0.2, 0.1, 0.1, 0.1, 0.1, 0, 0, 0]
    for _ in range(10):
        run = [
            (task, rng.random() < rate + 0.05, None)
            for task, rate in zip(TASKS, failure_rates)
            for _ in range(50)
        ]
        assert notice_after(guard_of(), run) is None


def test_a_stopped_run_that_alarms_on_nearly_everything_is_noticed():
    run = [(TASKS[number % 10], number % 7 != 0, None) for number in range(40)]
    assert "Either successes now alarm, or the policy fails far more" in notice_after(guard_of(), run)


def test_alarms_that_prove_to_be_failures_are_not_drift():
    run = [(TASKS[number % 10], True, None if number % 5 else False) for number in range(200)]
    assert notice_after(guard_of(), run) is None


def test_a_guard_that_promised_no_rate_is_never_noticed():
    episodes = [(TASKS[0], True, True)] * 50
    for guard in (None, Guard(TimerScorer(), 1), guard_of(rate=None)):
        assert notice_after(guard, episodes) is None


def test_faults_are_not_held_against_the_calibration():
    episode = Episode(0, TASKS[0], Outcome.SUCCESS, True, np.zeros((3, 7)), left_alone=True)
    for kind, is_drift in ((AlarmKind.FAULT, False), (AlarmKind.SCORE, True)):
        check = DriftCheck(guard_of())
        for _ in range(10):
            check.add_episode(replace(episode, alarms=[Alarm(1, 2.0, 1.0, "", [], kind)]))
        assert bool(check.notice) == is_drift


def test_real_episodes_drift_when_their_motion_is_scaled_and_not_otherwise(real_episodes):
    halves = real_episodes.episodes[:80], real_episodes.episodes[80:]
    first, second = (replace(real_episodes, episodes=half) for half in halves)
    guard = calibrate(first).guard
    assert evaluate(second, guard).results["drift"] is None
    scaled = [replace(episode, actions=episode.actions * [*[1.25] * 6, 1]) for episode in second.episodes]
    assert "Calibrate again" in evaluate(replace(second, episodes=scaled), guard).summary


def test_larger_commands_are_noticed_with_no_alarm_at_all():
    dataset = make_dataset(48)
    guard = calibrate(dataset).guard
    for factor, is_drift in ((1, False), (1.25, True)):
        check = DriftCheck(guard)
        for episode in make_dataset(48, seed=1).episodes:
            check.add_episode(replace(episode, actions=episode.actions * factor))
        assert ("larger motion commands" in (check.notice or "")) == is_drift
