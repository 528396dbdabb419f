"""What version 0.1.0 wrote and documented. The files here were made by that version, and never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from vla_guard import LIBERO, Guard, InputError, read_episodes
from vla_guard.episodes import Outcome
from vla_guard.episodes.episode_file import read_episode

HERE = Path(__file__).parent
ALARMS = json.loads((HERE / "alarms.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::vla_guard.GuardWarning")


def alarms_with_hand_backs(guard, episode, zero_one_gripper):
    guard.reset(episode.task)
    alarms = []
    for action, entropy in zip(episode.actions, episode.entropy):
        grip = action[-1] < 0 if zero_one_gripper else action[-1]
        verdict = guard.update([*action[:-1], grip], entropy)
        if verdict.alarm:
            alarms.append([verdict.step, verdict.reason])
            guard.resume()
    return alarms


@pytest.mark.parametrize("name", ALARMS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_guard_file_gives_the_same_alarms(tmp_path, name, saved_again):
    path = Path(shutil.copy(HERE / name, tmp_path))
    if saved_again:
        Guard.load(path).save(path)
    guard, episodes = Guard.load(path), read_episodes(HERE / "episodes.parquet").episodes
    assert [alarms_with_hand_backs(guard, episode, "0-1" in name) for episode in episodes] == ALARMS[name]


def test_a_guard_file_gives_the_same_scores():
    guard = Guard.load(HERE / "guard-format-1.yaml")
    guard.reset("Move thing 0")
    scores = [guard.update([0.1, -0.2, 1], [0.5, 1, 0]).score for _ in range(3)]
    assert scores == pytest.approx([1.949662, 3.474302, 4.771712])


@pytest.mark.parametrize("name", ["guard-format-1.yaml", "guard-paper.yaml"])
def test_a_guard_file_that_is_cut_short_is_refused(tmp_path, name):
    content = (HERE / name).read_bytes().rstrip()
    for length in range(len(content) - 300, len(content)):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(InputError):
            Guard.load(tmp_path / name)


def test_a_run_opens_whole():
    data = read_episodes(HERE / "run")
    assert data.space == LIBERO and data.episodes[0].model.unnorm_key == "demo"
    episode = read_episode(next(HERE.glob("run/episodes/*")), frames=True)
    assert (episode.outcome, episode.scene) == (Outcome.ASSISTED, ("demo", 0, 0, 0))
    assert episode.intervention.tolist() == [False, False, True, True, True]
    np.testing.assert_array_equal(episode.scores, [1, 2, 3, np.nan, np.nan])
    np.testing.assert_array_equal(episode.proposed[:2], episode.actions[:2])
    assert (episode.position.shape, episode.entropy.shape, len(episode.frames)) == ((5, 3), (5, 7), 5)
    assert [alarm.step for alarm in episode.alarms] == [2]


def test_a_run_can_be_resumed(cli, tmp_path):
    pytest.importorskip("robosuite")
    shutil.copytree(HERE / "run", tmp_path / "run")
    (tmp_path / "timer.yaml").write_text("format: 1\nthreshold: 2.0\nscore: {kind: timer}\n")
    result = cli(
        *("run", "--suite", "demo", "--tasks", 0, "--episodes", 2, "--max-steps", 5, "--frames"),
        *("--guard", "timer.yaml", "--on-alarm", "handoff", "--operator", "scripted", "--out", "run"),
    )
    assert (result.status, len(read_episodes("run").episodes)) == (0, 2)


def test_the_manuals_examples_run(capsys):
    pytest.importorskip("robosuite")
    # The changelog's upgrade step.
    program = (HERE / "manual.txt").read_text().replace("Senses", "SensorRequest")
    names = {}
    exec(program, names)
    assert names["guard"].verdict.step > 0 and capsys.readouterr().out
