import json
from dataclasses import fields, replace

import numpy as np
import pytest

from scripts.synthetic import make_dataset
from vla_guard import AlarmKind, InputError, read_episodes
from vla_guard.episodes import Episode, Outcome, Scene
from vla_guard.episodes.episode_file import read_episode
from vla_guard.episodes.record import Alarm
from vla_guard.episodes.run_folder import RunFolder

PLAIN = make_dataset(1).episodes[0]
SETTINGS = {"suite": "demo"}


def write(folder, *episodes):
    with RunFolder(folder, SETTINGS) as run:
        for episode in episodes:
            run.write(episode)
        return run.finished()


def test_every_field_survives(tmp_path):
    steps = len(PLAIN)
    full = replace(
        PLAIN,
        outcome=Outcome.ASSISTED,
        signals={
            "position": np.ones((steps, 3)),
            "force": np.ones((steps, 1)),
            "features": np.eye(steps, 300),
        },
        waiting=np.arange(steps) == 5,
        retrying=np.arange(steps) == 6,
        ending="aborted",
        seconds=1.5,
        left_alone=False,
        scene=Scene("demo", 1, 2, 3),
        suite="demo",
        scores=np.arange(steps) / 3,
        proposed=np.full((steps, 7), np.nan),
        intervention=np.arange(steps) > 4,
        frames=[b"jpeg"] * steps,
        alarms=[Alarm(4, np.inf, 1.0, "why", [0.0] * 7, AlarmKind.FAULT, [1.0] * 7, {"force": [2.0]})],
    )
    write(tmp_path, full)
    read = read_episode(tmp_path / "episodes" / "0.parquet", frames=True)
    for field in fields(Episode):
        np.testing.assert_equal(getattr(read, field.name), getattr(full, field.name))


def test_an_episodes_file_is_also_a_table(tmp_path):
    write(tmp_path, PLAIN)
    (read,) = read_episodes(tmp_path / "episodes" / "0.parquet").episodes
    assert read.fingerprint == PLAIN.fingerprint


def test_a_crash_is_kept_but_is_neither_finished_nor_a_label(tmp_path):
    crash = Episode(1, "", Outcome.CRASHED, False, np.empty((0, 7)), error="boom")
    assert list(write(tmp_path, PLAIN, crash)) == ["0"]
    data = read_episodes(tmp_path)
    assert (data.episodes[1].error, len(data.labelled())) == ("boom", 1)


def test_other_settings_a_second_writer_and_a_strange_folder_are_refused(tmp_path):
    write(tmp_path / "run", PLAIN)
    with pytest.raises(InputError, match="suite was demo, now libero_10"):
        RunFolder(tmp_path / "run", {"suite": "libero_10"})
    with RunFolder(tmp_path / "run", SETTINGS), pytest.raises(InputError, match="Another vla-guard"):
        write(tmp_path / "run")
    with pytest.raises(InputError, match="is not a run"):
        RunFolder(tmp_path, SETTINGS)


def test_a_damaged_or_newer_run_is_named(tmp_path):
    write(tmp_path, PLAIN)
    (tmp_path / "episodes" / "0.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"0\.parquet is damaged"):
        read_episodes(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(InputError, match="Upgrade"):
        read_episodes(tmp_path)
