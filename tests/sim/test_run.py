"""`run` and `replay`, on the demo's policy and scene."""

import io
import json
import time
from importlib.metadata import version
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil
import pytest
from PIL import Image
from ray.cluster_utils import Cluster

from vla_guard import read_episodes
from vla_guard.cli import main
from vla_guard.episodes import Outcome
from vla_guard.episodes.episode_file import read_episode
from vla_guard.policies.tokens import ActionTokens
from vla_guard.rollout.policies import ModelPolicy
from vla_guard.rollout.workers import SimulatorSwitcher
from vla_guard.sim.mujoco_adapter import default_settings
from vla_guard.sim.suites import checkpoint_location

RUN = ("run", "--suite", "demo", "--episodes", "4", "--max-steps", "25", "--checkpoint")
RUN += (checkpoint_location("demo"), "--device", "cpu")
ONE = ("run", "--suite", "demo", "--tasks", "0", "--episodes", "1", "--out", "run")


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("left_alone")
    assert main([*RUN, "--workers", "0", "--out", str(folder)]) == 0
    return folder


def wait_for_an_episode(process, folder):
    while not any(folder.glob("episodes/[!.]*.parquet")):
        assert process.poll() is None
        time.sleep(0.01)


def test_a_killed_run_resumes_to_the_same_episodes(start, cli, left_alone, tmp_path, assert_same_episodes):
    process = start(*RUN, "--workers", 0, "--out", tmp_path / "run")
    wait_for_an_episode(process, tmp_path / "run")
    process.kill()
    process.wait()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/episodes/[!.]*")}
    assert 0 < len(before) < 8
    assert cli(*RUN, "--workers", 0, "--out", "run").status == 0
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert_same_episodes(tmp_path / "run", left_alone)


def test_workers_give_the_same_episodes_though_one_dies(start, left_alone, tmp_path, assert_same_episodes):
    process = start(*RUN, "--workers", 2, "--out", tmp_path)
    wait_for_an_episode(process, tmp_path)
    workers = [
        child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())
    ]
    workers[0].kill()
    assert (len(workers), process.wait()) == (2, 0)
    assert_same_episodes(tmp_path, left_alone)


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes. The head has no cores, so the checkpoint has to travel to the other."""
    # Ray's dashboard asks the clouds' metadata services where it is, even with usage statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    cluster = Cluster()
    for cores in (0, 2):
        cluster.add_node(num_cpus=cores, include_dashboard=False, object_store_memory=100 << 20)
    assert cluster.address.startswith("127.0.0.1:")
    yield cluster
    cluster.shutdown()


def test_ray_gives_the_same_though_a_player_dies(start, cluster, left_alone, tmp_path, assert_same_episodes):
    process = start(*RUN, "--ray", cluster.address, "--out", tmp_path)
    wait_for_an_episode(process, tmp_path)
    next(
        child for child in psutil.Process().children(recursive=True) if "ray::RolloutActor" in child.name()
    ).kill()
    assert process.wait() == 0
    assert_same_episodes(tmp_path, left_alone)


def test_rows_of_a_batch_keep_their_own_guards(cli, timer_guard):
    result = cli(*RUN, "--workers", 2, "--batch-size", 2, "--guard", timer_guard(6), "--out", "run", "--json")
    assert [(e["outcome"], e["steps"]) for e in result.json["episodes"]] == [("stopped", 6)] * 8


def test_a_run_records_its_settings_and_refuses_others(cli, left_alone):
    record = json.loads((left_alone / "run.json").read_text())
    assert record["versions"]["mujoco"] == record["settings"]["mujoco"] == version("mujoco")
    assert record["settings"]["adapter"] == list(default_settings())
    assert record["model"]["unnorm_key"] == "demo"
    assert "max_steps was 25, now 9" in cli(*RUN, "--max-steps", 9, "--out", left_alone).err


def test_a_replay_retraces_the_run(cli, left_alone, assert_same_episodes):
    assert cli("replay", left_alone, "--workers", 0, "--out", "replay").status == 0
    assert_same_episodes("replay", left_alone)
    assert read_episodes("replay").episodes[0].model.unnorm_key == "demo"


@pytest.mark.parametrize(("owner", "method"), [(ModelPolicy, "propose"), (SimulatorSwitcher, "step")])
def test_a_crash_is_no_failure_and_is_played_again(cli, monkeypatch, owner, method):
    with monkeypatch.context() as broken:
        broken.setattr(owner, method, lambda *arguments: 1 / 0)
        assert cli(*ONE, "--max-steps", 3).status == 1
    (crash,) = read_episodes("run").episodes
    assert crash.outcome is Outcome.CRASHED and "ZeroDivisionError" in crash.error
    assert cli(*ONE, "--max-steps", 3, "--json").json["outcomes"] == {"failure": 1}


def test_a_fault_of_the_model_is_recorded_with_no_guard(cli, monkeypatch):
    monkeypatch.setattr(ActionTokens, "fault", lambda tokens, ids: "a stray token")
    assert cli(*ONE, "--max-steps", 3, "--json").json["outcomes"] == {"stopped": 1}
    assert "1 episode had a fault of the model" in read_episodes("run").notes[0]


def test_logging_an_alarm_changes_nothing(cli, timer_guard):
    result = cli(*ONE, "--max-steps", 6, "--guard", timer_guard(2), "--on-alarm", "log", "--video", "--json")
    (episode,) = result.json["episodes"]
    assert (episode["outcome"], episode["steps"], episode["alarm_step"]) == ("failure", 6, 2)
    assert imageio_ffmpeg.count_frames_and_secs(next(Path("run/videos").iterdir()))[0] == 7


def test_a_handoff_is_recorded_whole(cli, timer_guard):
    cli(*ONE, "--guard", timer_guard(5), "--on-alarm", "handoff", "--operator", "scripted", "--frames")
    episode = read_episode(next(Path("run/episodes").iterdir()), frames=True)
    assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
    assert episode.intervention.tolist() == [False] * 5 + [True] * (len(episode) - 5)
    np.testing.assert_array_equal(episode.proposed[:5], episode.actions[:5])
    assert episode.proposed[5, :3].any() and episode.actions[5].tolist() == [0] * 6 + [episode.actions[4, 6]]
    assert Image.open(io.BytesIO(episode.frames[-1])).size == (96, 96)
    assert "handed over" in cli("calibrate", "run", "--out", "guard.yaml").err
