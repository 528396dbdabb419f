"""A run of format 2. The release that wrote that format made it, with `Recorder` and `Handoff`."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from vla_guard import ActionSpace, Guard, export_lerobot, read_episodes
from vla_guard.episodes.episode_file import read_episode

RUN = Path(__file__).parent / "run-format-2"


def test_the_run_keeps_its_space_rate_and_outcomes():
    data = read_episodes(RUN)
    assert data.space == ActionSpace(["pan", "lift", "jaw"], absolute=True, grippers={"jaw": (100, 0)})
    assert data.control_rate == 30
    assert [(e.name, len(e), e.outcome.value, e.success, e.left_alone) for e in data.episodes] == [
        ("000000", 3, "success", True, False),
        ("000001", 2, "failure", False, False),
        ("000002", 7, "assisted", True, False),
        ("000003", 4, "stopped", False, False),
        ("000004", 1, "crashed", False, False),
    ]
    assert (data.episodes[3].ending, data.episodes[4].error) == ("aborted", "lost power")


def test_an_assisted_episode_keeps_every_column():
    episode = read_episode(RUN / "episodes/000002.parquet", frames=True)
    assert episode.task == "Put the cube in the box"
    assert episode.actions.T.tolist() == [
        [0, 1, 2, 2, 7, 12, 6],
        [0, -1, -2, -2, -2, -2, -6],
        [100, 90, 80, 80, 80, 0, 40],
    ]
    np.testing.assert_array_equal(episode.proposed[:, 0], [0, 1, 2, 3, np.nan, np.nan, 6])
    np.testing.assert_array_equal(episode.scores, [1, 2, 3, 4, np.nan, np.nan, 1])
    assert np.flatnonzero(episode.intervention).tolist() == [3, 4, 5]
    assert np.flatnonzero(episode.waiting).tolist() == [3]
    assert episode.signals["joints"][6].tolist() == [5.5, -5.5, 40]
    assert episode.signals["features"][6].tolist() == [6] * 300
    assert [round(np.mean(Image.open(io.BytesIO(frame))) / 20) for frame in episode.frames] == [*range(7)]
    (alarm,) = episode.alarms
    assert (alarm.step, alarm.score, alarm.threshold, alarm.action) == (3, 4, 3.5, [3, -3, 70])
    assert "has taken 4 steps" in alarm.reason


def test_its_guard_alarms_where_it_did():
    guard, episode = Guard.load(RUN / "guard.yaml"), read_episodes(RUN).episodes[3]
    guard.reset(episode.task)
    assert [guard.update(action).alarm for action in episode.proposed] == [False, False, False, True]


def test_its_correction_is_exported(tmp_path):
    export_lerobot(RUN, tmp_path / "out", corrections_only=True)
    (correction,) = read_episodes(tmp_path / "out").episodes
    assert correction.actions.tolist() == [[7, -2, 80], [12, -2, 0]]
