from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_curve

from scripts.cross_validate import Figures, actions_alone, array_alarm, live_alarm
from scripts.synthetic import make_dataset, with_state, write_csv
from vla_guard import Guard, InputError, WindowScorer, calibrate
from vla_guard.calibration import with_false_alarms
from vla_guard.calibration.alarms import NO_ALARM, auroc
from vla_guard.calibration.search import PeakScores, tune
from vla_guard.calibration.thresholds import conformal_threshold, youden_threshold
from vla_guard.calibration.weights import starting_weights
from vla_guard.episodes import Dataset, Outcome
from vla_guard.episodes.record import failed

DATA = with_state(make_dataset(96))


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


@pytest.mark.parametrize(
    ("successes", "rate", "rank"),
    [(19, 0.05, 19), (38, 0.05, 38), (39, 0.05, 38), (58, 0.05, 57), (8, 0.2, 8)],
)
def test_the_conformal_threshold_is_the_peak_at_its_rank(successes, rate, rank):
    # The rank is ceil((n + 1) * (1 - rate)). Each case is next to a count at which it steps.
    assert conformal_threshold(np.arange(1.0, successes + 1), rate) == pytest.approx(rank)


@pytest.mark.parametrize("successes", [19, 30, 38, 55])
@pytest.mark.parametrize("peaks", [stats.uniform, stats.norm, stats.expon])
def test_an_interpolated_threshold_uses_the_rate_and_keeps_to_it(successes, peaks):
    draws = peaks.rvs(size=(1000, successes), random_state=0)
    rates = peaks.sf([conformal_threshold(draw, 0.05, interpolate=True) for draw in draws])
    assert 0.038 < rates.mean() <= 0.05 + 3 * rates.std() / 1000**0.5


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


def test_streaming_equals_what_evaluation_scores(calibration):
    for episode in with_state(make_dataset(25, tasks=5, seed=3)).episodes:
        assert live_alarm(calibration.guard, episode) == array_alarm(calibration.guard, episode)


def test_successes_and_actions_alone_make_a_guard():
    guard = calibrate(only(success=True).without_entropy().without_signals()).guard
    step = live_alarm(guard, only(success=False).episodes[0])
    assert 0 < step < max(len(episode) for episode in only(success=True).episodes)
    assert "since step" in guard.verdict.reason


def test_a_guard_reads_the_signals_that_it_is_given(calibration):
    guard, task = calibration.guard, DATA.episodes[0].task
    for signals in (("position", "gripper_width"), ("position",), ()):
        assert guard.rule_for(task, signals, has_entropy=False).scorer.signals == signals
    failure = only(success=False).episodes[0]
    assert actions_alone(live_alarm)(guard, failure) != NO_ALARM


def test_an_empty_grasp_is_named_with_its_step(calibration):
    success = only(success=True).episodes[0]
    width = success.signals["gripper_width"].copy()
    width[width < 0.05] = 0.001
    closed_at = int(width.argmin())
    missed = replace(success, signals=success.signals | {"gripper_width": width})
    guard = calibration.guard.copy()
    assert closed_at <= live_alarm(guard, missed) < closed_at + 10
    assert guard.verdict.reason == f"the gripper closed on nothing at step {closed_at}"


def test_a_task_that_is_done_with_the_gripper_shut_does_not_blunt_the_others():
    def shut(episode):
        width = np.full((len(episode), 1), 0.001)
        return replace(episode, signals=episode.signals | {"gripper_width": width})

    pushing = Dataset([shut(e) if e.task.endswith("0") else e for e in only(success=True).episodes])
    usual = calibrate(only(success=True)).guard.threshold
    assert calibrate(pushing).guard.threshold == pytest.approx(usual, abs=0.5)


@pytest.mark.parametrize("successes", [19, 72])
def test_an_episode_that_outlasts_every_success_alarms(successes):
    # These never move, so only the deadline can tell a long one from a short one.
    still = [replace(e, actions=0 * e.actions, entropy=None, signals={}) for e in only(True).episodes]
    flat = {key: {"regrasp": 1.0} for key in starting_weights()}
    guard = calibrate(Dataset(still[:successes]), weights=flat).guard
    longest = max(len(episode) for episode in still[:successes])
    endless = replace(still[0], actions=np.zeros((3 * longest, 7)))
    assert longest <= live_alarm(guard, endless) <= (longest if successes == 72 else 1.2 * longest)
    assert "longer than any success" in guard.verdict.reason
    assert longest <= live_alarm(guard, replace(endless, task="fold the towel")) <= 1.5 * longest


def test_a_new_task_gets_the_fallback_and_is_told(calibration):
    guard = calibration.guard.copy()
    guard.reset("  MOVE   thing 1 ")
    assert guard.verdict.familiar
    live_alarm(guard, replace(only(success=False).episodes[0], task="fold the towel"))
    assert not guard.verdict.familiar and "never saw this task" in guard.verdict.reason


@pytest.mark.parametrize("handed_back_at", [20, 45, 200])
def test_after_a_detour_the_guard_is_neither_jumpy_nor_blind(calibration, handed_back_at):
    guard, success = calibration.guard.copy(), only(success=True).episodes[0]
    guard.reset(success.task)
    for _ in range(handed_back_at):
        guard.update([0.0] * 6 + [-1])
    guard.resume()
    going_round = np.tile(success.actions[:, :6], (3, 1))
    alarms = [guard.update([*move, 1]).alarm for move in going_round]
    # The step limit is 80, and does not start again.
    assert not any(alarms[:15]) and alarms[79 - handed_back_at if handed_back_at < 80 else 40]


@pytest.mark.parametrize("dof", [1, 2, 14])
def test_any_number_of_axes(dof):
    data = make_dataset(32, dof=dof)
    assert live_alarm(calibrate(data).guard, data.episodes[12]) != NO_ALARM


def test_an_aborted_failure_changes_nothing():
    successes, failure = only(success=True), only(success=False).episodes[0]
    aborted = replace(failure, actions=failure.actions[:15], entropy=failure.entropy[:15])
    aborted.signals = {name: rows[:15] for name, rows in failure.signals.items()}
    before, after = calibrate(successes), calibrate(Dataset([*successes.episodes, aborted]))
    assert after.chosen.name == before.chosen.name
    assert after.guard.threshold == pytest.approx(before.guard.threshold)


def test_a_few_episodes_without_signals_do_not_cost_the_rest_theirs():
    data = Dataset([replace(e, signals={}) for e in DATA.episodes[:8]] + DATA.episodes[8:]).without_entropy()
    guard, task = calibrate(data).guard, DATA.episodes[0].task
    assert len(guard.rule_for(task, ("position", "gripper_width"), has_entropy=False).scorer.signals) == 2
    assert len(guard.rule_for(task, (), has_entropy=False).success_peaks) == 72
    one_measured = Dataset([DATA.episodes[0], *DATA.without_signals().episodes[1:]]).without_entropy()
    assert "Too few successes have gripper_width and position" in " ".join(calibrate(one_measured).notes)


@pytest.mark.parametrize("count", [9, 18])
def test_a_few_successes_give_the_tightest_bound_that_they_allow(count):
    result = calibrate(Dataset(only(success=True).episodes[:count]))
    assert result.guard.provenance.false_alarms == pytest.approx(1 / (count + 1))
    assert f"bound false alarms at {1 / (count + 1):.1%}" in " ".join(result.notes)


def test_successes_of_a_guarded_run_teach_routes_and_set_no_threshold():
    free = [replace(e, left_alone=True) for e in only(success=True).episodes[:24]]
    guarded = [replace(e, left_alone=False) for e in only(success=True).episodes[24:]]
    stopped = replace(only(success=False).episodes[0], outcome=Outcome.STOPPED, left_alone=False)
    rule = calibrate(Dataset([*free, *guarded, stopped])).guard.rules[0]
    assert len(rule.success_peaks) == 24
    assert sum(routes.count for routes in rule.scorer.inner.routes.values()) == 72


@pytest.mark.parametrize("slowdown", [1, 2])
def test_demonstrations_teach_routes_at_the_policys_tempo(cli, tmp_path, slowdown):
    def slowed(episode):
        actions = np.repeat(episode.actions, slowdown, axis=0) / ([slowdown] * 6 + [1])
        return replace(episode, actions=actions, entropy=None)

    # One rollout of each task is too few for routes of its own.
    rollouts = [e for e in make_dataset(20, tasks=20).episodes if e.success]
    shown = [slowed(e) for e in make_dataset(60, tasks=20, seed=1).episodes]
    tables = [write_csv(rows, tmp_path / name) for rows, name in ((rollouts, "a.csv"), (shown, "b.csv"))]
    assert calibrate(tables[0]).guard.rules[0].tasks is None
    assert cli("calibrate", tables[0], "--demonstrations", tables[1], "--out", "guard.yaml").status == 0
    guard, fresh = Guard.load("guard.yaml"), make_dataset(160, tasks=20, seed=2).episodes
    assert len(guard.rules[0].tasks) == len(guard.rules[0].success_peaks) == 20
    figures = Figures.of(fresh, (array_alarm(guard, episode) for episode in fresh))
    assert figures.false_alarms <= 0.1 and figures.steps_saved > 0.5


def test_the_rate_changes_without_the_episodes(cli, calibration):
    calibration.guard.save("guard.yaml")
    assert cli("calibrate", "guard.yaml", "--false-alarms", 0.2, "--out", "loose.yaml").status == 0
    loose, afresh = Guard.load("loose.yaml"), calibrate(DATA, 0.2).guard
    assert loose.provenance.false_alarms == 0.2
    assert loose.threshold == pytest.approx(afresh.threshold) == loose.scorer.level
    assert loose.threshold < calibration.guard.threshold
    with pytest.raises(InputError, match="at least 99 successes"):
        with_false_alarms(loose, 0.01)


def test_chunks_are_calibrated_as_they_are_judged():
    guard = calibrate(DATA.without_entropy(), chunk_steps=5).guard
    assert guard.chunk_steps == 5
    for episode in with_state(make_dataset(16, seed=3)).without_entropy().episodes:
        step = array_alarm(guard, episode)
        assert live_alarm(guard, episode) == (step if step == NO_ALARM else step - step % 5)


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
        (Dataset(DATA.episodes[:8]), {}, "at least 19 successes, and there are 8"),
        (Dataset(DATA.episodes[:10]), {"false_alarms": 0.05}, "at least 19 successes, and there are 10"),
        (Dataset([replace(e) for e in DATA.episodes[:8] * 3]), {}, "there are 8, not counting repeats"),
        (
            Dataset([replace(e, signals={"joints": e.actions[:, : 2 + e.success]}) for e in DATA.episodes]),
            {},
            "joints has 3 numbers in some episodes, and 2 in others",
        ),
        (DATA, {"chunk_steps": 0}, "whole number"),
        (DATA, {"scores": [len]}, "Scorer objects or classes"),
        (DATA, {"method": "timer", "demonstrations": DATA}, "only the default method"),
        (DATA.without_entropy(), {"method": "paper"}, "needs entropies"),
        (DATA, {"false_alarms": 5}, "between 0 and 1"),
        (Dataset([replace(DATA.episodes[0], outcome=Outcome.STOPPED), *DATA.episodes]), {}, "--on-alarm log"),
    ],
)
def test_unusable_data_says_what_to_do(data, options, advice):
    with pytest.raises(InputError, match=advice):
        calibrate(data, **options)


def test_one_unusual_success_that_sets_the_threshold_is_pointed_out():
    data = make_dataset(32)
    assert not any("unusual" in note for note in calibrate(data, method="timer").notes)
    slow = replace(data.episodes[0], actions=np.repeat(data.episodes[0].actions, 3, axis=0), entropy=None)
    notes = calibrate(Dataset([slow, *data.episodes[1:]]), method="timer").notes
    assert any("One unusual success" in note and "With 39 successes" in note for note in notes)
