"""Missed grasps, drops, jams and finished attempts, on a simulated arm and on a real SO-101's episodes."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.cross_validate import Figures, array_alarm, live_alarm
from scripts.joint_arm import JointArm
from scripts.joint_arm_study import play
from scripts.synthetic import make_dataset, with_state, write_csv
from vla_guard import Guard, calibrate, read_episodes
from vla_guard.calibration import with_false_alarms
from vla_guard.calibration.alarms import NO_ALARM
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes import Dataset, Scene

ARM = JointArm(rate=15)
SUCCESSES = ARM.successes(24, seed=1)
SEEDS = range(6)


@pytest.fixture(scope="module")
def calibration():
    return calibrate(SUCCESSES)


@pytest.fixture(scope="module")
def guard(calibration, tmp_path_factory):
    path = tmp_path_factory.mktemp("signs") / "guard.yaml"
    calibration.guard.save(path)
    return Guard.load(path)


def first_alarm(guard, episode):
    return next(verdict for verdict in play(guard, episode) if verdict.alarm)


@pytest.mark.parametrize(
    ("fault", "kind"), [("miss", AlarmKind.EMPTY_GRASP), ("drop", AlarmKind.DROP), ("jam", AlarmKind.JAM)]
)
def test_a_fault_is_named_within_a_second(guard, fault, kind):
    for seed in SEEDS:
        episode, shows_at = ARM.attempt(seed, fault)
        verdict = first_alarm(guard, episode)
        assert abs(verdict.step - shows_at) <= ARM.rate and verdict.kind is kind


@pytest.mark.parametrize("fault", [None, "miss", "drop", "jam", "freeze"])
def test_streaming_equals_the_array_form_and_its_pieces(guard, fault):
    episode = ARM.attempt(7, fault, rest=3).episode
    streamed = [verdict.score for verdict in play(guard, episode)]
    scorer, trajectory = guard.scorer.for_task(episode.key), episode.trajectory(ARM.space)
    np.testing.assert_allclose(scorer.score(trajectory), streamed, atol=1e-5)
    np.testing.assert_allclose(sum(scorer.evidence(trajectory).values()), streamed, atol=1e-5)


def test_a_jam_is_caught_in_a_task_that_calibration_never_saw(guard):
    episode, shows_at = ARM.attempt(0, "jam")
    with pytest.warns(Warning, match="another task"):
        verdict = first_alarm(guard, replace(episode, task="another task"))
    assert verdict.kind is AlarmKind.JAM and verdict.step <= shows_at + ARM.rate


def test_a_jaw_is_read_from_its_width_in_any_units():
    def by_width(episode):
        return replace(episode, signals={"gripper_width": 37 * episode.signals["joints"][:, -1:]})

    data = Dataset(list(map(by_width, SUCCESSES.episodes)), ARM.space.replace(feedback=None))
    guard = calibrate(data).guard
    for seed in SEEDS:
        episode, shows_at = ARM.attempt(seed, "miss")
        assert shows_at <= live_alarm(guard, by_width(episode)) <= shows_at + ARM.rate


def test_a_grasp_sign_is_left_out_where_failures_show_that_the_clue_is_as_early():
    data = with_state(make_dataset(48)).without_entropy()
    for episode in data.episodes:
        episode.signals["gripper_width"][episode.signals["gripper_width"] < 0.05] = 0.04
    successes = Dataset([episode for episode in data.episodes if episode.success])
    assert calibrate(successes).guard.scorer.inner.limits
    assert not calibrate(data).guard.scorer.inner.limits


def test_a_sign_alarms_at_the_same_step_under_another_rate(guard):
    episode, loose = ARM.attempt(0, "drop").episode, with_false_alarms(guard, 0.1)
    assert loose.threshold < guard.threshold
    assert array_alarm(loose, episode) == array_alarm(guard, episode)


def test_a_success_past_a_signs_limit_takes_its_share_of_the_false_alarms(calibration):
    blocked = SUCCESSES.episodes[0].signals["joints"].copy()
    blocked[30:36, 0] += 15
    odd = replace(SUCCESSES.episodes[0], signals={"joints": blocked})
    guard = calibrate(replace(SUCCESSES, episodes=[odd, *SUCCESSES.episodes[1:]])).guard
    assert guard.threshold > 1.4 * calibration.guard.threshold
    assert array_alarm(guard, odd) == NO_ALARM


@pytest.mark.parametrize("calibrated_with_rest", [0, 20])
def test_a_success_that_rests_is_finished_and_never_alarms_for_it(guard, calibrated_with_rest):
    if calibrated_with_rest:
        guard = calibrate(ARM.successes(24, seed=1, rest=calibrated_with_rest)).guard
    assert guard.scorer.steps < 20 * ARM.rate
    for seed in SEEDS:
        verdicts = play(guard, ARM.attempt(seed, rest=30).episode)
        assert verdicts[-1].finished and not verdicts[-1].alarm
        assert not any(verdict.finished for verdict in verdicts[: 8 * ARM.rate])


def test_finishing_never_clears_an_alarm(guard):
    last = play(guard, ARM.attempt(0, "miss", rest=2).episode)[-1]
    assert last.finished and last.alarm and last.kind is AlarmKind.EMPTY_GRASP


def test_a_frozen_failure_is_never_finished(guard):
    success = ARM.attempt(0).episode
    # These two rest just where successes do: one never left, and one turned back halfway.
    never_left = np.zeros(300, dtype=int)
    turned_back = np.concatenate([np.arange(45), np.arange(45)[::-1], never_left])
    failures = [ARM.attempt(seed, "freeze", rest=10).episode for seed in SEEDS] + [
        replace(success, actions=success.actions[steps], signals={"joints": success.signals["joints"][steps]})
        for steps in (never_left, turned_back)
    ]
    for episode in failures:
        verdicts = play(guard, episode)
        assert verdicts[-1].alarm and not any(verdict.finished for verdict in verdicts)


def test_a_policy_that_moves_again_is_judged_again(guard):
    episode = ARM.attempt(0, rest=2).episode
    twice = {"joints": np.tile(episode.signals["joints"], (2, 1))}
    verdicts = play(guard, replace(episode, actions=np.tile(episode.actions, (2, 1)), signals=twice))
    assert verdicts[len(episode) - 1].finished and not verdicts[len(episode) + 40].finished
    assert verdicts[-1].alarm


def test_successes_that_end_in_motion_are_never_finished():
    assert not calibrate(make_dataset(32)).guard.scorer.endings


def test_where_a_simulator_ends_each_success_a_policy_at_rest_is_not_finished():
    model = ModelIdentity(None, False, 96, "demo", [0.0] * 6, [1.0] * 6)
    played = [replace(e, model=model, scene=Scene("demo", 0, e.name, 0)) for e in SUCCESSES.episodes]
    assert not calibrate(replace(SUCCESSES, episodes=played)).guard.scorer.endings


def test_calibration_says_what_it_watches_and_what_would_turn_on_the_rest(calibration, cli, tmp_path):
    assert {sign.name for sign in calibration.signs if not sign.active} <= {"doubt", "jitter"}
    undeclared = calibrate(replace(SUCCESSES, space=ARM.space.replace(feedback=None))).signs
    remedies = {sign.name: sign.remedy for sign in undeclared if not sign.active}
    assert all("feedback=" in remedies[name] for name in ("empty grasp", "dropped object", "jammed joint"))

    table = write_csv([e for e in make_dataset(32).episodes if e.success], tmp_path / "successes.csv")
    printed = cli("calibrate", table, "--out", "guard.yaml").out
    assert "Active signs: off route" in printed and "Off: empty grasp (record gripper_width" in printed
    assert "steps saved" not in printed


def test_demonstrations_alone_claim_no_rate(cli, tmp_path):
    table = write_csv([e for e in make_dataset(32).episodes if e.success], tmp_path / "shown.csv")
    result = cli("calibrate", "--demonstrations", table, "--out", "guard.yaml")
    assert result.status == 0 and "false alarms" not in result.out
    guard = Guard.load("guard.yaml")
    assert guard.provenance.false_alarms is None
    assert with_false_alarms(guard, 0.2).provenance.false_alarms is None


def test_a_reason_names_the_largest_piece_of_evidence():
    guard = calibrate(with_state(make_dataset(48)).without_entropy()).guard
    for episode in with_state(make_dataset(48, seed=1)).without_entropy().episodes:
        step = live_alarm(guard, episode)
        if not episode.success:
            pieces = guard.scorer.for_task(episode.key).evidence(episode.trajectory(guard.scored_space(7)))
            del pieces["lost time"]
            assert guard.verdict.kind.value == max(pieces, key=lambda name: pieces[name][step])


def test_a_stall_that_is_over_is_not_said_to_go_on():
    scorer = Guard.load("libero_10").rules[-1].scorer.inner.for_task(None)
    for action in [[0.0] * 6 + [-1]] * 150 + [[0.5] * 6 + [-1]] * 10:
        scorer.update(action)
    explanation = scorer.explain()
    assert explanation.kind is AlarmKind.STALL and "hardly moving" not in explanation.text


def short_and_long(seed, short=56, long=56):
    slow = [replace(e, task=f"slowly {e.task}") for e in make_dataset(long, 200, 2, seed + 1).episodes]
    return [Dataset(part).without_entropy() for part in (make_dataset(short, 60, 2, seed).episodes, slow)]


@pytest.mark.parametrize("told_apart_by", ["length", "suite"])
def test_each_group_of_tasks_does_as_under_its_own_guard(told_apart_by):
    parts = short_and_long(seed=0)
    if told_apart_by == "suite":
        parts[1] = Dataset([replace(e, task=f"also {e.task}") for e in make_dataset(56, 70, 2, 1).episodes])
        parts[1] = parts[1].without_entropy()
        for suite, part in zip("ab", parts):
            for start, episode in enumerate(part.episodes):
                episode.suite, episode.scene = suite, Scene(suite, 0, start, 0)
    together = calibrate(Dataset(parts[0].episodes + parts[1].episodes)).guard
    for part in parts:
        own, rule = calibrate(part).guard, together.rule_for(part.episodes[0].task, [], has_entropy=False)
        assert (rule.threshold, rule.scorer.steps) == (pytest.approx(own.threshold), own.scorer.steps)


def test_a_few_long_episodes_neither_blunt_the_short_tasks_nor_get_their_deadline():
    figures = []
    for seed in range(0, 12, 2):
        short, long = short_and_long(seed, long=12)
        guard = calibrate(Dataset(short.episodes + long.episodes)).guard
        fresh = [part.episodes for part in short_and_long(100 + seed, 24, 24)]
        figures.append([Figures.of(part, (array_alarm(guard, e) for e in part)) for part in fresh])
    for mean in np.mean(figures, axis=0):
        assert Figures(*mean).false_alarms <= 0.12 and Figures(*mean).recall == 1


def test_a_real_so101s_missed_grasps_are_caught_before_it_lets_go(reference):
    data = read_episodes(reference / "episodes" / "so101-grasps.parquet", space="so101")
    successes = [episode for episode in data.episodes if episode.success]

    def alarm(episode):
        others = replace(data, episodes=[each for each in successes if each is not episode])
        return live_alarm(calibrate(others).guard, episode)

    def lets_go_at(failure):
        return np.flatnonzero(np.diff((failure.actions[:, -1] > 8).astype(int)) > 0)[-1]

    assert sum(alarm(success) != NO_ALARM for success in successes) <= 1
    assert sum(0 <= alarm(each) < lets_go_at(each) for each in data.episodes if not each.success) >= 6
