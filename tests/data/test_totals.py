"""A guarded run's accounts: whose successes they are, and what the policy would have done alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.real_episodes import read_suites
from scripts.stopping_study import coverage
from vla_guard import Guard
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes import Episode, Outcome
from vla_guard.episodes.record import Alarm
from vla_guard.evaluation.metrics import exact_interval
from vla_guard.evaluation.own_rate import OwnRate
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.sentences import describe_run
from vla_guard.evaluation.totals import run_totals
from vla_guard.scoring import TimerScorer


def some(count, outcome, success, alarm=None, left_alone=False, **more):
    """Episodes of 10 steps out of 100. `alarm` is the kind of their one alarm."""
    alarms = [Alarm(9, 2.0, 1.0, "", [], alarm)] if alarm else []
    more |= {"scores": np.zeros(10), "alarms": alarms, "left_alone": left_alone, "step_limit": 100}
    return [Episode(n, "a task", Outcome(outcome), success, np.zeros((10, 7)), **more) for n in range(count)]


QUIET = some(60, "success", True)
RAN_ON = some(2, "success", True, AlarmKind.SCORE, True) + some(6, "failure", False, AlarmKind.SCORE, True)


def test_the_episodes_that_ran_on_stand_for_those_that_were_stopped():
    totals = run_totals(QUIET + RAN_ON + some(32, "stopped", False, AlarmKind.SCORE))
    assert totals["success_rate"] == 0.62 and totals["policy_success_range"] == [0.62, 0.94]
    assert totals["policy_success_rate"] == pytest.approx(0.62 + 0.32 / 4)
    low, high = totals["policy_success_interval"]
    assert low < 0.62 < 0.7 < high < 0.94
    assert "succeeds in about 70%" in describe_run(totals)[1]


def test_with_nothing_left_to_run_on_there_is_only_a_range():
    totals = run_totals(QUIET + some(40, "stopped", False, AlarmKind.SCORE))
    assert totals["policy_success_rate"] is None and totals["policy_success_interval"][1] > 0.99
    assert "60.0% to 100.0%" in describe_run(totals)[1]


def test_an_episode_that_a_fault_ended_is_not_like_those_that_ran_on():
    totals = run_totals(QUIET + RAN_ON + some(32, "stopped", False, AlarmKind.FAULT))
    assert totals["policy_success_rate"] == 0.62 and totals["policy_success_interval"][1] > 0.94


@pytest.mark.parametrize(("ran_on", "is_no_better"), [(1, True), (30, False)])
def test_stopping_is_said_to_be_no_better_than_fewer_episodes_where_it_is_not(ran_on, is_no_better):
    stopped = some(40 - ran_on, "stopped", False, AlarmKind.SCORE)
    totals = run_totals(QUIET + stopped + some(ran_on, "failure", False, AlarmKind.SCORE, True))
    totals["steps_saved"] = 400
    assert ("no better than running fewer episodes" in " ".join(describe_run(totals))) == is_no_better


def test_retries_are_counted_apart_from_the_policy_and_from_a_person():
    backing_off = {"intervention": np.arange(10) > 7, "retrying": np.arange(10) > 7}
    then_steered = {"intervention": np.arange(10) > 5, "retrying": np.arange(10) == 6}
    totals = run_totals(
        QUIET
        + RAN_ON
        + some(18, "retried", True, AlarmKind.SCORE, **backing_off)
        + some(10, "stopped", False, AlarmKind.SCORE, **backing_off)
        + some(4, "assisted", True, AlarmKind.SCORE, **then_steered)
    )
    assert totals["successes_by"] == {"policy": 62, "retry": 18, "operator": 4}
    assert (totals["success_rate"], totals["policy_success_rate"]) == pytest.approx((0.84, 0.70))
    # A quarter of the 32 would have succeeded anyway.
    assert (totals["retried"], totals["retry_gain"]) == (32, pytest.approx(0.10))
    assert (totals["operator_episode_share"], totals["operator_step_share"]) == (0.04, 0.012)
    assert "Of 32 retried episodes, 18 succeeded" in describe_run(totals)[2]


def test_unlabelled_episodes_are_neither_successes_nor_failures():
    unlabelled = some(20, "unlabelled", None, left_alone=True)
    totals = run_totals(QUIET + some(20, "failure", False) + unlabelled)
    assert totals["success_rate"] == totals["policy_success_rate"] == 0.75
    assert totals["policy_success_range"] == [0.6, 0.8] and totals["left_alone"]["episodes"] == 0
    assert "75.0% of the 80 whose result is known" in describe_run(totals)[0]
    waiting = run_totals(unlabelled + some(5, "stopped", None, AlarmKind.SCORE))
    assert waiting["success_rate"] is None and "fewer episodes" not in " ".join(describe_run(waiting))
    assert run_totals(QUIET + some(40, "stopped", None))["success_rate"] == 0.6


def test_one_episode_is_not_plural():
    assert describe_run(run_totals(QUIET[:1])) == ["1 episode: 1 success. The task was done in 100.0%."]


@given(st.integers(0, 60), st.integers(1, 60))
def test_with_no_alarms_the_interval_is_clopper_and_pearsons(successes, failures):
    interval = OwnRate(successes, failures, 0, 0, 0, 0, 0).interval
    assert interval == pytest.approx(exact_interval(successes, successes + failures), abs=0.01)


@pytest.fixture(scope="module")
def real_scores(reference):
    folds = []
    for data in read_suites(reference).values():
        # A timer that stops a fifth of the successes, which the estimate then has to allow for.
        limit = np.quantile([len(episode) for episode in data.episodes if episode.success], 0.8)
        folds.append(ScoredEpisodes.by(Guard(TimerScorer(), limit), data.episodes, data))
    return ScoredEpisodes.join(folds)


@pytest.mark.parametrize(("size", "run_on", "widest"), [(50, 0.1, 0.6), (400, 0.2, 0.2)])
def test_the_interval_covers_the_true_rate_of_real_episodes(real_scores, size, run_on, widest):
    found = coverage(real_scores, size, run_on, draws=200)
    assert found.covered >= 0.95 and found.width < widest and abs(found.bias) < 0.02
