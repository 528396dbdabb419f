"""The statistics behind a guard. Each test is for one way of fooling oneself."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.cross_validate import array_alarm, live_alarm, splits_by_start
from scripts.real_episodes import with_near_repeats
from scripts.synthetic import make_dataset, with_state
from vla_guard import Guard, calibrate
from vla_guard.calibration import default_score
from vla_guard.calibration.alarms import NO_ALARM
from vla_guard.calibration.records import Records
from vla_guard.calibration.thresholds import conformal_threshold
from vla_guard.episodes import Dataset, Scene
from vla_guard.scoring import Scorer


def successes(count, seed, tasks=2):
    data = make_dataset(2 * count + 8, 40, tasks, seed).without_entropy()
    return Dataset([episode for episode in data.episodes if episode.success][:count])


def alarm_rate(guard, episodes):
    return np.mean([array_alarm(guard, episode) != NO_ALARM for episode in episodes])


def assert_within(rates, bound):
    assert np.mean(rates) <= bound + 2.5 * np.std(rates) / len(rates) ** 0.5


class Signal(Scorer):
    """One number of the signal `luck`."""

    signals = ("luck",)

    def __init__(self, column=0):
        self.column = column

    def reset(self):
        pass

    def advance(self, action, entropy, luck):
        return luck[self.column]

    def trace(self, actions, entropy, luck):
        return luck[:, self.column]

    def settings(self):
        return {"column": self.column}


class Memory(Scorer):
    """Knows the successes that it was fitted on by heart, and nothing else."""

    seen = frozenset()

    def fit(self, trajectories, space):
        self.seen = {tuple(row) for t in trajectories if t.success for row in t.actions.tolist()}
        return self

    def reset(self):
        pass

    def advance(self, action, entropy):
        return 0.0 if tuple(action) in self.seen else 1 + abs(action[0])


@pytest.mark.parametrize("count", [14, 30])
def test_the_score_and_its_deadline_share_one_rate(count):
    fresh = successes(60, seed=1000).episodes
    rates = [alarm_rate(calibrate(successes(count, seed), 0.2).guard, fresh[seed::2]) for seed in range(20)]
    assert np.mean(rates) > 0.08
    assert_within(rates, 0.2)


def test_the_deadline_takes_its_share_of_the_false_alarms():
    data = successes(60, seed=0)
    longest = data.episodes[0]
    data.episodes[0] = replace(longest, actions=np.vstack([longest.actions, longest.actions[-15:]]))
    rule = calibrate(data).guard.rules[0]
    assert rule.scorer.steps == len(data.episodes[0])
    assert np.isinf(rule.success_peaks).sum() == 1
    assert rule.threshold == conformal_threshold(np.array(rule.success_peaks), 0.05, interpolate=True)


def test_a_success_is_never_compared_with_its_own_route_or_a_siblings():
    data = successes(24, seed=0)
    # Each has a sibling that is the same for its first half, and the files say so.
    rng = np.random.default_rng(0)
    siblings = []
    for start, episode in enumerate(data.episodes):
        episode.scene = Scene("made_up", 0, start, 0)
        actions = episode.actions.copy()
        actions[len(actions) // 2 :, :6] += rng.normal(0, 0.05, actions[len(actions) // 2 :, :6].shape)
        siblings.append(replace(episode, actions=actions))
    rule = calibrate(Dataset(data.episodes + siblings)).guard.rules[0]

    def peak(episode):
        return rule.scorer.inner.for_task(episode.key).trace(episode.actions, None).max()

    remembered = np.median([peak(episode) for episode in data.episodes])
    strangers = np.median([peak(episode) for episode in successes(60, seed=1).episodes])
    assert abs(np.median(rule.success_peaks) - strangers) < (strangers - remembered) / 3


def test_weights_are_never_adjusted_on_the_episodes_that_they_score(monkeypatch):
    records = Records.of(make_dataset(96).without_entropy())
    inputs = default_score.inputs_with_routes(records, [], seed=0)[0]
    lessons = []

    def adjust(start, samples, spreads):
        lessons.append(samples.successes)
        return start * len(lessons)

    monkeypatch.setattr(default_score, "adjust", adjust)
    flat = {inputs.key: {"stall": 1.0, "remaining": 1.0}}
    (score,) = default_score.weigh_clues(inputs, flat, seed=0)
    (unadjusted,) = np.array([default_score._as_array(flat[inputs.key])]) @ inputs.table.values
    clues = [default_score.CLUES.index(clue) for clue in inputs.clues]
    for index in np.flatnonzero(records.success):
        first = records.first_steps[index]
        fit_used = round(score.scores[first] / unadjusted[first]) - 1
        (own,) = inputs.table.samples(np.array([index]), clues).successes
        learnt_from = [(fit == own).all(axis=(1, 2)).any() for fit in lessons]
        assert not learnt_from[fit_used] and sum(learnt_from) == len(lessons) - 1


def test_a_threshold_is_never_set_on_episodes_that_a_score_learnt_from():
    own, fresh = Memory(), successes(60, seed=1000).episodes
    rates = []
    for seed in range(10):
        guard = calibrate(successes(40, seed), 0.2, scores=[own], method="Memory").guard
        assert min(guard.rules[0].success_peaks) > 0 and guard.scorer.seen
        rates.append(alarm_rate(guard, fresh))
    assert_within(rates, 0.2)
    assert not own.seen


def test_the_tuned_paper_score_keeps_half_of_the_successes_for_its_threshold():
    guard = calibrate(make_dataset(64, 40, tasks=2), method="entropy").guard
    assert 19 <= len(guard.rules[0].success_peaks) <= 26


def test_an_unknown_task_gets_a_margin():
    def restless(data):
        """Each task jerks by an amount of its own, so its successes say little about another's."""
        rng = np.random.default_rng(0)
        for episode in data.episodes:
            episode.actions[:, :3] += rng.normal(0, 0.03 * int(episode.task[-1]), (len(episode), 3))
        return data

    rule = calibrate(restless(successes(60, seed=0, tasks=5)), 0.1).guard.rules[-1]
    scorer = rule.scorer.inner.for_task(None)
    peaks = [scorer.trace(e.actions, None).max() for e in restless(successes(60, seed=0, tasks=5)).episodes]
    assert rule.tasks is None and rule.threshold > conformal_threshold(np.array(peaks), 0.1) + 0.2


def with_luck(data, seed, columns, failures_shift):
    """The actions say nothing of the outcome. Each column of `luck` says a little, from the first step."""
    rng = np.random.default_rng(seed)
    for index, episode in enumerate(data.episodes):
        episode.success = index % 5 > 0
        luck = rng.normal(0 if episode.success else failures_shift, 1, columns)
        episode.signals = {"luck": np.tile(luck, (len(episode), 1))}
    return data


def test_a_score_that_clearly_saves_more_becomes_the_guard(tmp_path):
    result = calibrate(with_luck(successes(50, seed=0), 0, 1, failures_shift=6), scores=[Signal])
    assert result.chosen.name == "Signal" and result.chosen.steps_saved > 0.8
    result.guard.save(tmp_path / "guard.yaml")
    guard = Guard.load(tmp_path / "guard.yaml", scores=[Signal])
    for task in ("move thing 0", "a new task"):
        assert guard.rule_for(task, ["luck"], has_entropy=False).scorer.signals == ("luck",)
        assert guard.rule_for(task, [], has_entropy=False).scorer.signals == ()


def test_a_useless_score_is_listed_and_passed_over():
    data = make_dataset(64, 40, tasks=2).without_entropy()
    for episode, luck in zip(data.episodes, np.random.default_rng(0).normal(size=64)):
        episode.signals = {"luck": np.full((len(episode), 1), luck)}
    result = calibrate(data, scores=[Signal()])
    assert result.chosen.name.startswith("evidence") and "Signal" in {c.name for c in result.candidates}


def test_the_papers_score_takes_over_where_entropy_gives_failures_away():
    data = make_dataset(32, tasks=2)
    for episode in data.episodes:
        episode.entropy = episode.entropy * (1 if episode.success else 40)
    assert calibrate(data).chosen.name == "entropy"


@pytest.mark.parametrize("shift", [0, 3])
def test_features_are_used_only_if_they_help(shift, tmp_path):
    data, rng = make_dataset(64, tasks=2).without_entropy(), np.random.default_rng(0)
    for episode in data.episodes:
        episode.signals = {"features": rng.normal(0 if episode.success else shift, 1, (len(episode), 32))}
    result = calibrate(data)
    assert "features" in {candidate.name for candidate in result.candidates}
    assert (result.chosen.name == "features") == bool(shift)
    result.guard.save(tmp_path / "guard.yaml")
    failure = next(episode for episode in data.episodes if not episode.success)
    assert live_alarm(Guard.load(tmp_path / "guard.yaml"), failure) == array_alarm(result.guard, failure)


def test_choosing_among_many_scores_keeps_the_bound():
    from scipy.stats import norm

    rivals = [type(f"Luck{column}", (Signal,), {})(column) for column in range(12)]
    rates = []
    for seed in range(60):
        result = calibrate(with_luck(successes(49, seed=0), seed, 12, failures_shift=2), 0.05, scores=rivals)
        assert result.chosen.name.startswith("Luck")
        rates.append(norm.sf(result.guard.threshold))
    assert_within(rates, 0.05)


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_timer_is_listed_at_the_guards_own_rate(rate):
    data = make_dataset(96, limit=400).without_entropy()
    lengths = np.array([len(episode) for episode in data.episodes if episode.success])
    timer = next(c for c in calibrate(data, rate).candidates if c.name == "timer")
    assert timer.threshold == conformal_threshold(lengths, rate)


def test_the_printed_rate_is_an_estimate_and_not_the_thresholds_rank():
    # None of these 30 is above the threshold, which is the highest of them. A new success may well be.
    assert calibrate(successes(30, seed=0)).chosen.false_alarms == pytest.approx(1 / 30)


def test_near_repeats_change_nothing():
    data = with_state(make_dataset(48)).without_entropy()
    # The successes that set a threshold are often those that stood still for a long time first.
    late = data.episodes[0]
    waiting = np.tile([0.0] * 6 + [-1], (50, 1))
    data.episodes[0] = with_state(
        Dataset([replace(late, actions=np.vstack([waiting, late.actions]))])
    ).episodes[0]
    alone, repeated = calibrate(data), calibrate(with_near_repeats(data))
    assert repeated.guard.provenance.successes == alone.guard.provenance.successes == 36
    assert repeated.guard.threshold == alone.guard.threshold
    assert "repeats of others: 96 episodes" in " ".join(repeated.notes)


def test_many_runs_from_a_few_starts_count_as_few():
    data = successes(40, seed=0)
    for index, episode in enumerate(data.episodes):
        episode.scene = Scene("made_up", 0, index % 8, 0)
    assert calibrate(data).guard.provenance.false_alarms == pytest.approx(1 / 17)


def test_cross_validation_never_trains_on_a_start_that_it_scores():
    data = successes(40, seed=0)
    for index, episode in enumerate(data.episodes):
        episode.scene = Scene("made_up", 0, index % 10, 0)
    scored = []
    for train, test in splits_by_start(data, seed=0):
        assert not {(e.key, e.scene) for e in train.episodes} & {(e.key, e.scene) for e in test}
        scored += test
    assert len(set(scored)) == len(scored) == 40
