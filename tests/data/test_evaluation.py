import csv
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import betabinom

from scripts.synthetic import make_dataset, with_state, write_csv
from vla_guard import ActionSpace, Guard, InputError, calibrate, evaluate
from vla_guard.core.provenance import Provenance
from vla_guard.episodes import Dataset, Episode, Outcome, Scene
from vla_guard.evaluation import cross_validation
from vla_guard.evaluation.methods import Method
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.splits import episode_splits, find_families, task_splits
from vla_guard.evaluation.tables import methods_table
from vla_guard.scoring import Scorer, TimerScorer

TIMERS = ("timer", "per-task timer")
ENTROPY_ROWS = {"mean", "max", "CVaR", "log-sum-exp", "SW", "ATR", "SW+ATR", "SW+ATR+BO"}


@pytest.fixture(autouse=True, scope="module")
def short_tuning():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vla_guard.calibration.search.GUIDED_TRIALS", 2)
        yield


class Memory(Scorer):
    """Knows its training episodes by heart: they score 9, and any other scores its first force."""

    signals = ("force",)

    def __init__(self):
        self.known = set()

    def fit(self, trajectories, space):
        self.known |= {trajectory.signals["force"][0, 0] for trajectory in trajectories}
        return self

    def reset(self):
        pass

    def advance(self, action, entropy, force):
        return 9.0 if force[0] in self.known else force[0]


def with_force(dataset):
    """Every failure's is above every success's."""
    rng = np.random.default_rng(0)
    for episode in dataset.episodes:
        episode.signals = {"force": np.full((len(episode), 1), rng.uniform(1, 2) + 2 * (not episode.success))}
    return dataset


def of_lengths(lengths, success, task="a"):
    outcome = Outcome.SUCCESS if success else Outcome.FAILURE
    rng = np.random.default_rng([len(lengths), success, *task.encode()])
    episodes = [Episode(f"{task}{n}", task, outcome, success, rng.normal(size=(n, 7))) for n in lengths]
    for episode in episodes:
        episode.actions[:, -1] = -1
    return episodes


@pytest.fixture(scope="module")
def study():
    episodes = [
        replace(episode, suite=suite)
        for seed, suite in enumerate(("LIBERO-Spatial", None))
        for episode in make_dataset(32, 60, tasks=2, seed=seed).episodes
    ]
    episodes[0].entropy = None
    said = []
    evaluation = evaluate(
        Dataset(episodes), false_alarms=0.2, suite="libero goal", progress=lambda *step: said.append(step)
    )
    return evaluation.results, said


def test_the_study_has_the_papers_rows_and_timers_in_every_table(study):
    results, _ = study
    for suite in results["suites"]:
        assert ENTROPY_ROWS | set(TIMERS) <= suite["methods"].keys() & suite["paper"]["table"].keys()
        assert suite["left_out_tasks"].keys() >= set(TIMERS)
        assert [suite["methods"][name]["auroc_truncated"] for name in TIMERS] == [0.5, 0.5]


def test_the_papers_figures_are_found_however_a_suite_is_spelt(study):
    results, _ = study
    published = {suite["name"]: suite["paper"]["table"]["SW"]["published"] for suite in results["suites"]}
    assert (published["libero_spatial"]["auroc"], published["libero_goal"]["auroc"]) == (0.908, 0.837)
    transfer = next(row for row in results["transfer"] if row["source"] == "libero_spatial")
    assert transfer["published"] == 0.819 and transfer["auroc"].keys() >= set(TIMERS)


def test_one_episode_without_entropies_costs_only_that_episode(study):
    results, _ = study
    spatial = results["suites"][1]["methods"]
    assert (spatial["guard"]["episodes"], spatial["SW"]["episodes"]) == (32, 31)
    assert methods_table("", spatial).columns[-1].heading == "Episodes"


def test_safes_files_get_the_papers_figures_once_their_suite_is_named(cli, tmp_path):
    axes = ("dx", "dy", "dz", "droll", "dpitch", "dyaw", "dgripper")
    names = ["timestep", *axes, *(f"token_{axis}_entropy" for axis in range(7))]
    for episode in make_dataset(16, 30, tasks=1).episodes:
        rows = np.column_stack([np.arange(len(episode)), episode.actions, episode.entropy])
        file = tmp_path / f"task0--ep{episode.name}--succ{episode.success:d}.csv"
        np.savetxt(file, rows, delimiter=",", header=",".join(f"action/{n}" for n in names), comments="")
    results = cli("evaluate", tmp_path, "--suite", "LIBERO-Long", "--false-alarms", "0.2", "--json").json
    assert results["suites"][0]["paper"]["table"]["SW"]["published"]["auroc"] == 0.699


def test_a_study_says_how_far_it_is(study):
    assert ("libero_goal, by method: calibrating", 9, 10) in study[1]


def test_without_entropy_the_missing_methods_are_named():
    results = evaluate(make_dataset(48, 40, tasks=1).without_entropy()).results
    assert "SW" not in results["suites"][0]["methods"]
    assert results["notes"][0].startswith("The study has no row for mean, max")
    assert results["notes"][0].endswith("the data has no entropies.")


def test_a_note_names_the_very_table_that_lacks_a_row():
    # A fold has 19 or 20 successes, and its threshold takes 19.
    episodes = make_dataset(48, 40, tasks=1).episodes
    kept = [e for e in episodes if e.success][:22] + [e for e in episodes if not e.success]
    results = evaluate(Dataset(kept)).results
    (suite,) = results["suites"]
    assert "SW+ATR+BO" in suite["paper"]["table"] and "SW+ATR+BO" not in suite["methods"]
    (note,) = [note for note in results["notes"] if "SW+ATR+BO" in note]
    assert note.startswith('The table "this data set, by method" has no row')


def test_copies_count_once_and_siblings_stay_together():
    episodes = make_dataset(40, tasks=2).episodes
    for episode in episodes:
        episode.scene = Scene("demo", 0, episode.name // 4, 0)
    copies = [replace(episode, actions=episode.actions.round(3), scene=None) for episode in episodes[:10]]
    families = find_families(episodes + copies, Dataset(episodes))
    assert list(families) == episodes
    for splits, kin in (
        (episode_splits(episodes, families, seed=0), lambda e: (e.key, e.scene.init_state)),
        (task_splits(episodes, seed=0), lambda e: e.key),
    ):
        assert sorted(episode.name for split in splits for episode in split.test) == list(range(40))
        for train, test in splits:
            assert len(train + test) == 40 and not set(map(kin, train)) & set(map(kin, test))
    assert evaluate(Dataset(episodes + copies), Guard(TimerScorer(), 60)).results["episodes"] == 40


def test_no_fold_is_scored_by_what_was_trained_on_it():
    dataset = with_force(make_dataset(120, 30, tasks=1).without_entropy())
    evaluation = evaluate(dataset, false_alarms=0.1, scores=[Memory])
    scored, (suite,) = evaluation.scored, evaluation.results["suites"]
    assert not any(e.fingerprint in g.provenance.episodes for e, g in zip(scored.episodes, scored.guards))
    # Had it learnt a fold's successes they would all alarm, and had it learnt those that set its
    # threshold, nothing would.
    own = suite["methods"]["Memory"]
    assert own["recall"] == 1 and 0 < own["false_alarm_rate"] < 0.2
    assert suite["paper"]["table"]["Memory"]["auroc"] == 1


def test_a_fixed_scores_threshold_comes_from_the_training_episodes():
    episodes = of_lengths(range(10, 30), True)
    families = {episode: number for number, episode in enumerate(episodes)}
    splits = episode_splits(episodes, families, seed=0, count=20)
    scored = cross_validation.cross_validated(
        Method(TimerScorer(), Dataset(episodes)), splits, families, 0.05, 0
    )
    assert [len(episode) for episode, alarmed in zip(scored.episodes, scored.alarmed) if alarmed] == [29]


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_studys_timers_are_set_for_the_guards_rate(rate, monkeypatch):
    episodes = of_lengths(range(20, 120), True) + of_lengths([150] * 10, False)
    monkeypatch.setattr(
        cross_validation, "calibrate", lambda *args, **kw: calibrate(*args, **kw, method="timer")
    )
    methods = evaluate(Dataset(episodes), false_alarms=rate).results["suites"][0]["methods"]
    for name in ("guard", *TIMERS):
        assert methods[name]["false_alarm_rate"] == pytest.approx(rate, abs=0.021)
        assert methods[name]["steps_saved"] == pytest.approx(methods["guard"]["steps_saved"], abs=0.01)


@pytest.mark.parametrize("limit", [200, 52, 30, 5])
def test_beside_one_guard_the_timers_raise_just_as_many_false_alarms(limit):
    episodes = (
        of_lengths(range(20, 40), True) + of_lengths(range(41, 61), True, "b") + of_lengths([99], False)
    )
    methods = evaluate(Dataset(episodes), Guard(TimerScorer(), limit)).results["suites"][0]["methods"]
    expected = np.mean([len(episode) > limit for episode in episodes if episode.success])
    assert [row["false_alarm_rate"] for row in methods.values()] == [expected] * 3


def test_an_alarm_in_a_chunk_comes_before_all_of_it_for_guard_and_timers():
    episodes = of_lengths([11, 12], True) + of_lengths([40], False)
    guard = Guard(TimerScorer(), 17)
    guard.chunk_steps = 5
    live = [guard.update(chunk).alarm for chunk in episodes[-1].actions.reshape(8, 5, 7)]
    methods = evaluate(Dataset(episodes), guard).results["suites"][0]["methods"]
    # The timer cannot stop the third chunk, which the successes need too.
    assert [row["alarm_step"] for row in methods.values()] == [5 * live.index(True)] * 3 == [15] * 3
    assert methods["guard"]["steps_saved"] == 1 - 16 / 40


def test_every_method_reads_absolute_targets_as_the_moves_they_are():
    relative = make_dataset(32, 40, tasks=1)
    space = ActionSpace([*relative.action_space.names], absolute=True, grippers={"gripper": (850, 0)})
    targets = []
    for episode in relative.episodes:
        episode.actions[0, :6] = 0
        grip = np.where(episode.actions[:, 6:] > 0, 0, 850)
        targets.append(replace(episode, actions=np.hstack([90 + episode.actions[:, :6].cumsum(0), grip])))
    moves, absolute = (
        evaluate(data, false_alarms=0.2, space=space).results["suites"][0]["methods"]
        for data, space in ((relative, None), (Dataset(targets), space))
    )
    for name in ("sign flips", "ATR", "SW+ATR", "SW+ATR+BO"):
        assert absolute[name]["auroc"] == pytest.approx(moves[name]["auroc"], abs=0.01)


def test_negative_scores_under_two_thresholds_keep_their_order():
    episodes = of_lengths([2], True) + of_lengths([2], False)
    scored = ScoredEpisodes(episodes, [np.full(2, -9.0), np.full(2, -1.0)], np.array([-4.0, -5.0]))
    assert scored.comparable[0].max() < scored.comparable[1].max()


def test_a_guard_on_fresh_and_on_its_own_episodes(cli, tmp_path):
    own, fresh = (write_csv(make_dataset(48, seed=n).episodes, tmp_path / f"{n}.csv") for n in (0, 1))
    cli("calibrate", own, "--out", "guard.yaml")
    result = cli("evaluate", fresh, "--guard", "guard.yaml", "--json")
    assert result.json.keys() >= {"auroc", "auroc_truncated", "false_alarm_rate", "recall", "steps_saved"}
    assert (result.json["beats_timers"], result.json["own_calibration_episodes"]) == (True, 0)
    assert "48 of these 48 episodes are the guard's own" in cli("evaluate", own, "--guard", "guard.yaml").err
    assert (tmp_path / "vla-guard-report.html").exists()


def test_a_late_guard_is_said_not_to_beat_the_timers():
    assert evaluate(make_dataset(32), Guard(TimerScorer(), 70)).summary.startswith("The guard does not beat")


def test_episodes_with_no_failures_still_give_false_alarms(tmp_path):
    successes = Dataset([episode for episode in make_dataset(32, seed=1).episodes if episode.success])
    evaluation = evaluate(successes, calibrate(make_dataset(32)).guard)
    evaluation.write_report(tmp_path / "report.html")
    assert evaluation.results["steps_saved"] is None
    assert evaluation.results["false_alarm_rate"] < 0.3


def test_a_report_replaces_only_a_report(tmp_path):
    evaluation, path = evaluate(make_dataset(8), Guard(TimerScorer(), 70)), tmp_path / "index.html"
    released = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>vla-guard report</title>\n'
    path.write_text(released)
    for _ in range(2):
        evaluation.write_report(path)
    assert evaluation.summary.partition(":")[0] in path.read_text()
    for theirs in ("<!doctype html><html><title>vla-guard reports of ours</title>", f"Notes on\n{released}"):
        path.write_text(theirs)
        with pytest.raises(InputError, match="is not a report"):
            evaluation.write_report(path)
        assert path.read_text() == theirs


def test_too_few_successes_are_blamed_and_not_the_missing_entropies():
    with pytest.raises(InputError, match=r"^Too few successes to study: this data set has 12 succ") as error:
        evaluate(make_dataset(16).without_entropy())
    assert "entrop" not in str(error.value)


def test_a_suite_that_contradicts_the_data_is_refused():
    episodes = [replace(episode, suite="LIBERO-Goal") for episode in make_dataset(8).episodes]
    assert evaluate(Dataset(episodes), Guard(TimerScorer(), 70), suite="libero_goal").results["episodes"] == 8
    with pytest.raises(InputError, match=r"--suite libero_10 is for .* these are of libero_goal"):
        evaluate(Dataset(episodes), Guard(TimerScorer(), 70), suite="libero_10")


def test_a_dropped_copy_is_named():
    episodes = make_dataset(8).episodes
    data = Dataset([*episodes, replace(episodes[0], name="again")])
    (note,) = evaluate(data, Guard(TimerScorer(), 70)).results["notes"]
    assert note.endswith("leaves out 1 of 9 episodes: again.")


def test_a_fallback_rule_is_reported_under_its_own_name():
    guard = calibrate(with_state(make_dataset(48).without_entropy())).guard
    fresh = make_dataset(16, seed=1).without_entropy()
    full, fallback = (evaluate(data, guard).results for data in (with_state(fresh), fresh))
    assert "position" in full["guard"]["score"] and full["notes"] == []
    assert fallback["guard"]["rules"] == {fallback["guard"]["score"]: 16}
    assert fallback["guard"]["score"].endswith("(actions alone)")
    (note,) = fallback["notes"]
    assert note.startswith("There is no position") and fallback["guard"]["score"] in note


@pytest.mark.parametrize(
    ("alarms", "words"),
    [
        (0, None),
        (2, f"chance: a guard that meets the target has that many or more {betabinom.sf(1, 16, 2, 38):.0%}"),
        (8, "no longer fits"),
    ],
)
def test_false_alarms_above_the_target_are_held_against_chance(alarms, words):
    guard = Guard(TimerScorer(), 35 - alarms, provenance=Provenance(7, 39, 10, "timer", 0.05))
    results = evaluate(Dataset(of_lengths(range(20, 36), True) + of_lengths([99], False)), guard).results
    assert results["false_alarm_rate"] == alarms / 16
    assert words in results["summary"] if words else "target" not in results["summary"]


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        (29, "save 20% of the steps, and leave the success rate at 90.9%. That gets 25% more tasks"),
        (20, "lower the success rate from 90.9% to 9.1%. That is no better than running fewer episodes"),
    ],
)
def test_the_cost_of_stopping_is_counted_over_all_episodes(limit, words):
    episodes = of_lengths(range(20, 30), True) + of_lengths([99], False)
    assert words in evaluate(Dataset(episodes), Guard(TimerScorer(), limit)).results["stopping"]


def test_the_studys_pooled_figures_are_in_a_table(study):
    results, _ = study
    assert results["pooled"].keys() == {"guard", *TIMERS}
    assert results["pooled"]["guard"]["episodes"] == 64
    assert results["pooled"]["guard"]["steps_saved"] == results["steps_saved"]


def test_tables_and_plots_are_exported(cli, tmp_path):
    episodes = [replace(episode, task="=1+1") for episode in make_dataset(16, tasks=1).episodes]
    Guard(TimerScorer(), 50).save(tmp_path / "guard.yaml")
    command = (
        "evaluate",
        write_csv(episodes, tmp_path / "a.csv"),
        "--guard",
        "guard.yaml",
        "--export",
        "paper",
    )
    results, folder = cli(*command, "--json").json, tmp_path / "paper"

    def rows(pattern):
        return list(csv.DictReader(next(folder.glob(pattern)).read_text().splitlines()))

    guard = rows("*by-method.csv")[0]
    assert float(guard["Steps saved"]) == results["steps_saved"]
    assert [float(guard[f"Recall, {end}"]) for end in ("low", "high")] == results["intervals"]["recall"]
    assert rows("*by-task.csv")[0]["Task"] == "'=1+1"
    assert next(folder.glob("*.pdf")).read_bytes().startswith(b"%PDF")
    assert "false alarms" in "".join(ElementTree.parse(next(folder.glob("*.svg"))).getroot().itertext())
    assert "is not an empty folder" in cli(*command).err


def test_length_gives_real_openvla_failures_away(real_episodes):
    timer = evaluate(real_episodes).results["suites"][0]["methods"]["timer"]
    assert (timer["auroc"], timer["auroc_truncated"]) == (1.0, 0.5)
    assert timer["steps_saved"] == pytest.approx(1 / 3, abs=0.05)
