"""Labelling episodes after they were recorded."""

import json
from dataclasses import replace

import numpy as np
import pytest

from scripts.synthetic import make_dataset, write_csv
from vla_guard import InputError, Recorder, calibrate, evaluate, read_episodes


def record(folder, labels, episodes=None):
    with Recorder(folder) as recorder:
        for label, episode in zip(labels, episodes or make_dataset(len(labels), limit=12).episodes):
            recorder.start(episode.task)
            for action in episode.actions:
                recorder.add(action)
            recorder.end(False, stopped=True) if label == "stopped" else recorder.end(label)
    return folder


def outcomes_of(*paths, outcomes=None):
    """A letter for each episode: S, F or U for a success, a failure or neither, and s for a stop."""
    letters = {"success": "S", "failure": "F", "unlabelled": "U", "stopped": "s"}
    return "".join(letters[e.outcome.value] for e in read_episodes(*paths, outcomes=outcomes).episodes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return record(tmp_path_factory.mktemp("run"), [True, False, None, None, None, "stopped"])


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        (None, "SFUUUs"),
        ("success", "SFSSSs"),
        ("Failure", "SFFFFs"),
        ("failed=3", "SFSFSs"),
        ("failed=000003", "SFSFSs"),
        ("failed=none", "SFSSSs"),
        ("succeeded=1-3, 5", "SSSSFs"),
        ({2: True, "000000": np.False_}, "FFSUUs"),
    ],
)
def test_only_an_episode_that_is_named_loses_its_label(run, outcomes, expected):
    assert outcomes_of(run, outcomes=outcomes) == expected


def test_notes_say_where_the_record_and_the_outcomes_differ(run):
    notes = " ".join(read_episodes(run, outcomes="failed=0").notes)
    assert "overrule what was recorded of: 000000" in notes and "1 failure, kept as such: 000001" in notes


@pytest.mark.parametrize("outcomes", ["failed=6", "failed=4-9", "failed=4-2", "failed=x", {"3a": True}])
def test_an_episode_that_is_not_there_is_refused(run, outcomes):
    with pytest.raises(InputError, match="The episodes are 0, 1, 2"):
        read_episodes(run, outcomes=outcomes)


@pytest.mark.parametrize(
    "text",
    [
        "episode,success\n2,1\n3,0\n4,\n",
        "\ufeffMonday's marks\r\n\r\nEpisode;Notes;Success\r\n000002;fine, fast;Yes\r\n;;\r\n3,0;;FALSE\r\n",
        'success\tepisode_index\n"1.0"\t2\n0.0\t3',
    ],
)
def test_a_file_of_outcomes_reads_however_it_was_saved(run, tmp_path, text):
    (tmp_path / "marks.csv").write_bytes(text.encode())
    assert outcomes_of(run, outcomes=tmp_path / "marks.csv") == "SFSFUs"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("episode,success\n2,1\n002,0", "row 3: the episode 2 is listed twice"),
        ("episode,success\n2,maybe", "row 2: success is 'maybe'"),
        ("episode,success\n,1", "row 2: the episode is empty"),
        ("episode,done\n2,1", "needs the columns episode and success"),
        ("2,1", "no header that names the columns episode and success"),
    ],
)
def test_a_fault_in_a_file_of_outcomes_is_named(run, tmp_path, text, cause):
    (tmp_path / "marks.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_episodes(run, outcomes=tmp_path / "marks.csv")


def test_each_of_several_runs_keeps_its_own_outcomes(tmp_path):
    runs = [record(tmp_path / name, [None, None]) for name in ("monday", "tuesday")]
    with pytest.raises(InputError, match="one data set only"):
        read_episodes(*runs, outcomes="failed=1")
    (runs[0] / "outcomes.csv").write_text("episode,success\n0,0\n1,1")
    assert (outcomes_of(*runs), outcomes_of(*runs, outcomes="failed=1")) == ("FSUU", "FSSF")


def test_a_table_with_no_labels_is_labelled_by_name(tmp_path):
    episodes = [replace(e, name=f"take-{e.name}") for e in make_dataset(3, limit=12).episodes]
    table = write_csv(episodes, tmp_path / "table.csv")
    table.write_text(table.read_text().replace("success", "remarks", 1))
    with pytest.raises(InputError, match=r"no column success.*--outcomes"):
        read_episodes(table)
    assert outcomes_of(table, outcomes="failed=take-1") == "SFS"


def test_the_commands_count_unlabelled_episodes_and_take_their_labels(cli, tmp_path):
    episodes = make_dataset(32).episodes
    record(tmp_path / "run", [None] * 32, episodes)
    for command in (["calibrate", "--out", "guard.yaml"], ["evaluate"]):
        refused = cli(*command, "run")
        said = " ".join((refused.out + refused.err).split())
        assert "32 unlabelled episodes" in said and "--outcomes" in said

    marks = [f"{number},{episode.success}" for number, episode in enumerate(episodes[:30])]
    (tmp_path / "marks.csv").write_text("\n".join(["episode,success", *marks]))
    for command in (["calibrate", "--method", "timer", "--out"], ["evaluate", "--guard"]):
        done = cli(*command, "guard.yaml", "run", "--outcomes", "marks.csv", "--json")
        assert done.status == 0 and "2 unlabelled episodes: 000030, 000031" in done.err + json.dumps(
            done.json
        )


def test_calibrate_and_evaluate_take_outcomes_in_python(tmp_path):
    run = record(tmp_path, [None] * 8)
    guard = calibrate(run, 0.2, method="timer", outcomes="failed=3,7").guard
    assert (guard.provenance.successes, guard.provenance.failures) == (6, 2)
    results = evaluate(read_episodes(run), guard, outcomes="failed=3,7").results
    assert (results["episodes"], results["failures"]) == (8, 2)
    assert "unlabelled" not in " ".join(results["notes"])
