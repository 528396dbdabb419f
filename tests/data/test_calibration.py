from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedKFold

from scripts.cross_validate import cross_validate, stream
from scripts.synthetic import make_dataset, write_csv
from vla_guard import Guard, InputError, WindowScorer, calibrate
from vla_guard.calibration.ranking import auroc
from vla_guard.calibration.search import PeakScores, tune
from vla_guard.calibration.thresholds import conformal_threshold, youden_threshold
from vla_guard.episodes import Dataset, Outcome
from vla_guard.episodes.record import failed

DATA = make_dataset(96)


@pytest.fixture(scope="module")
def calibration():
    return calibrate(DATA)


def only(success):
    return Dataset([episode for episode in DATA.episodes if episode.success == success])


@pytest.mark.parametrize(("successes", "rate"), [(19, 0.05), (50, 0.05), (116, 0.05), (30, 0.2)])
def test_the_conformal_threshold_bounds_false_alarms(successes, rate):
    # For uniform scores, a threshold's true false-alarm rate is its distance from 1.
    draws = np.random.default_rng(0).uniform(size=(1000, successes))
    rates = np.array([1 - conformal_threshold(draw, rate) for draw in draws])
    assert rate - 1 / successes < rates.mean() <= rate + 3 * rates.std() / 1000**0.5


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=30))
def test_youdens_threshold_is_as_good_as_scikit_learns(pairs):
    scores, labels = map(np.array, zip(*pairs, (3, True), (3, False)))
    flagged = scores > youden_threshold(scores, labels)
    false_alarms, recall, _ = roc_curve(labels, scores)
    assert flagged[labels].mean() - flagged[~labels].mean() == pytest.approx((recall - false_alarms).max())


@given(st.integers(1, 100), st.floats(0, 1), st.lists(st.floats(1, 10), min_size=7, max_size=7))
def test_the_search_scores_episodes_as_the_scorer_does(window, alpha, beta):
    scorer, episodes = WindowScorer(window, alpha, beta), DATA.episodes[:16]
    expected = [scorer.trace(episode.actions, episode.entropy).max() for episode in episodes]
    np.testing.assert_allclose(PeakScores(episodes)(scorer), expected, atol=1e-9)


def test_the_search_is_seeded_and_beats_the_plain_window():
    tuned, peaks = tune(DATA.episodes, seed=1), PeakScores(DATA.episodes)
    assert tuned.settings() == tune(DATA.episodes, seed=1).settings()
    assert 10 <= tuned.window <= 100 and 0.05 <= tuned.alpha <= 0.95
    assert auroc(peaks(tuned), failed(DATA.episodes)) > auroc(peaks(WindowScorer(60)), failed(DATA.episodes))


def test_the_search_prints_nothing_when_the_best_point_is_a_corner(capsys):
    tune(make_dataset(32, dof=1).episodes)
    assert capsys.readouterr() == ("", "")


def test_a_tie_with_the_threshold_never_alarms_by_rounding():
    assert conformal_threshold(np.full(19, 0.3), 0.05) > 0.1 + 0.2


def test_the_default_beats_the_timer_and_lists_the_papers_score(calibration):
    saved = {candidate.name: candidate.steps_saved for candidate in calibration.candidates}
    assert {"timer", "entropy", "tuned entropy"} <= saved.keys()
    assert calibration.chosen.steps_saved > saved["timer"] + 0.1


def test_the_combination_keeps_one_false_alarm_rate():
    rates = []
    for seed in range(20):
        guard = calibrate(make_dataset(48, 40, tasks=2, seed=seed), 0.2).guard
        fresh = [e for e in make_dataset(48, 40, tasks=2, seed=100 + seed).episodes if e.success]
        rates.append(np.mean([scores.max() > limit for scores, limit in (stream(guard, e) for e in fresh)]))
    assert np.mean(rates) <= 0.2 + 2 * np.std(rates) / 20**0.5


def test_streaming_equals_what_evaluation_scores(calibration):
    for episode in make_dataset(20, tasks=5, seed=3).episodes:
        rule = calibration.guard.rule_for(episode.task, (), has_entropy=True)
        scorer, threshold = rule.scorer.for_task(episode.key), rule.threshold
        streamed, limit = stream(calibration.guard, episode)
        np.testing.assert_allclose(streamed, scorer.trace(episode.actions, episode.entropy), atol=1e-6)
        assert limit == threshold


def test_successes_and_actions_alone_make_a_guard():
    guard = calibrate(only(success=True).without_entropy()).guard
    failure = only(success=False).episodes[0]
    guard.reset(failure.task)
    first = next(verdict for action in failure.actions if (verdict := guard.update(action=action)).alarm)
    assert first.step < max(len(episode) for episode in only(success=True).episodes)
    assert "since step" in first.reason


def test_the_timer_is_chosen_when_nothing_beats_it():
    # These failures stand as still as the successes do, and differ only in length.
    episodes = [replace(e, actions=np.zeros_like(e.actions), entropy=None) for e in DATA.episodes]
    assert calibrate(Dataset(episodes)).chosen.name == "timer"


def test_a_new_task_gets_the_fallback_and_is_told(calibration):
    guard = calibration.guard.copy()
    guard.reset("  MOVE   thing 1 ")
    assert guard.verdict.familiar
    guard.reset("fold the towel")
    assert (guard.verdict.familiar, guard.verdict.threshold) == (False, guard.rules[-1].threshold)
    for _ in range(200):
        guard.update([0] * 6 + [-1], [0] * 7)
    assert "never saw this task" in guard.verdict.reason


def test_after_a_detour_the_guard_is_neither_jumpy_nor_blind(calibration):
    guard, failure = calibration.guard.copy(), only(success=False).episodes[0]
    stream(guard, failure)
    assert guard.verdict.alarm
    guard.resume()
    alarms = [guard.update([0.3] * 6 + [1], [0.3] * 7).alarm for _ in range(len(failure))]
    assert not any(alarms[:20]) and alarms[-1]


@pytest.mark.parametrize("dof", [1, 2, 14])
def test_any_number_of_axes(dof):
    data = make_dataset(32, dof=dof)
    scores, threshold = stream(calibrate(data).guard, data.episodes[12])
    assert scores.max() > threshold


def test_the_papers_method_and_settings(cli, tmp_path):
    table = write_csv(DATA.episodes, tmp_path / "episodes.csv")
    assert (
        cli("calibrate", table, "--method", "paper", "--out", "paper.yaml", "--json").json["chosen"]
        == "paper"
    )
    assert Guard.load("paper.yaml").provenance.false_alarms is None
    assert "timer" in cli("calibrate", table, "--config", "libero_10", "--out", "table.yaml").out
    assert Guard.load("table.yaml").scorer.window == 100


@pytest.mark.parametrize(
    ("data", "options", "advice"),
    [
        (only(success=False), {}, "All 24 episodes are failures"),
        (only(success=True), {"method": "paper"}, "at least 1 failures"),
        (Dataset(DATA.episodes[:10]), {}, "at least 19 successes, and there are 10"),
        (DATA.without_entropy(), {"method": "paper"}, "needs entropies"),
        (DATA, {"false_alarms": 5}, "between 0 and 1"),
        (Dataset([replace(DATA.episodes[0], outcome=Outcome.STOPPED), *DATA.episodes]), {}, "--on-alarm log"),
    ],
)
def test_unusable_data_says_what_to_do(data, options, advice):
    with pytest.raises(InputError, match=advice):
        calibrate(data, **options)


def test_real_openvla_failures_are_caught_twice_as_early_as_by_a_timer(real_episodes):
    labels = failed(real_episodes.episodes)
    splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels))
    ours, timer = (cross_validate(real_episodes, splits, {"method": method}) for method in ("auto", "timer"))
    assert ours["steps_saved"] >= max(0.55, 2 * timer["steps_saved"])
    assert ours["recall"] >= 0.97 and ours["auroc_truncated"] >= 0.8
