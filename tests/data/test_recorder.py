import io
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from scripts.synthetic import make_dataset
from vla_guard import BRIDGE, LIBERO, Guard, InputError, Recorder, calibrate, read_episodes
from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes import Outcome
from vla_guard.episodes.episode_file import read_episode
from vla_guard.handoff import Command, Handoff, Request
from vla_guard.scoring import TimerScorer

MOVE = [0.1] * 6 + [-1.0]
MODEL = ModelIdentity("owner/first", True, 96, "key", [-1.0] * 7, [1.0] * 7)


def record(folder, episodes, model=None, **options):
    with Recorder(folder, **options) as recorder:
        if model:
            recorder.set_model(model)
        for episode in episodes:
            recorder.start(task=episode.task)
            for step, (action, entropy) in enumerate(zip(episode.actions, episode.entropy)):
                recorder.add(action=action, entropy=entropy, position=[0, 0, step], force=step)
            recorder.end(success=np.bool_(episode.success))


def test_what_is_added_is_what_is_read_also_over_two_sittings(tmp_path):
    episodes = make_dataset(6).episodes
    record(tmp_path, episodes[:3], space="libero")
    record(tmp_path, episodes[3:])
    data = read_episodes(tmp_path)
    assert data.space == LIBERO and len(data.labelled()) == 6
    for read, added in zip(data.episodes, episodes):
        assert (read.task, read.success) == (added.task, added.success)
        np.testing.assert_array_equal(read.actions, added.actions)
        np.testing.assert_array_equal(read.entropy, added.entropy)
        assert read.position[:, 2].tolist() == read.signals["force"][:, 0].tolist() == list(range(len(read)))


def test_an_ended_episode_is_on_disk_and_an_unended_one_is_kept_too(tmp_path):
    with pytest.raises(ZeroDivisionError), Recorder(tmp_path) as recorder:
        for ended in (True, False, False):
            recorder.start(task="a")
            recorder.add(MOVE)
            if ended:
                recorder.end(success=True)
                assert len(read_episodes(tmp_path).episodes) == 1
        raise ZeroDivisionError
    episodes = read_episodes(tmp_path).episodes
    assert [(episode.outcome.value, len(episode)) for episode in episodes] == [
        ("success", 1),
        ("unlabelled", 1),
        ("crashed", 1),
    ]
    assert "ZeroDivisionError" in episodes[2].error


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGTERM, None])
def test_an_episode_under_way_is_saved_however_the_program_ends(tmp_path, stop):
    program = f"""
import signal, vla_guard
signal.signal(signal.SIGHUP, signal.SIG_DFL)
recorder = vla_guard.Recorder({str(tmp_path)!r})
recorder.start("a")
recorder.add([0, 1]), recorder.add([0, 1])
if {int(stop or 0)}:
    signal.raise_signal({int(stop or 0)})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == (128 + stop if stop else 0)
    (episode,) = read_episodes(tmp_path).episodes
    assert (episode.outcome, episode.success, len(episode)) == (Outcome.UNLABELLED, None, 2)


def test_after_a_full_disk_the_same_episode_is_written(tmp_path, monkeypatch):
    with Recorder(tmp_path) as recorder:
        recorder.start(task="a")
        recorder.add(MOVE)
        with monkeypatch.context() as disk, pytest.raises(OSError, match="No space"):
            disk.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
            recorder.end(success=True)
        recorder.end(success=True)
    assert [(e.outcome, len(e)) for e in read_episodes(tmp_path).episodes] == [(Outcome.SUCCESS, 1)]


def test_steering_is_kept_however_long_the_arm_was_held(tmp_path, monkeypatch):
    monkeypatch.setattr("vla_guard.supervisor.log.MAX_STEPS", 20)
    steer = Command(Request.TAKE_OVER, [0.5] * 6)
    commands = iter([None, None, steer, *[Command(Request.PAUSE)] * 50, steer, Command(Request.HAND_BACK)])
    operator = SimpleNamespace(poll=lambda situation: next(commands))
    with Recorder(tmp_path, space=LIBERO) as recorder:
        handoff = Handoff(Guard(TimerScorer(), 1), operator, recorder=recorder)
        handoff.reset("a")
        for _ in range(54):
            handoff.step(lambda: MOVE)
        episode = recorder.end(success=True)
    assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
    assert (episode.actions[:, 0] == 0.5).sum() == 2 and len(episode) == 21


def test_an_episode_that_was_aborted_before_its_first_step_does_not_stop_the_next(tmp_path):
    commands = iter([Command(Request.PAUSE), None])
    with Recorder(tmp_path, space=LIBERO) as recorder:
        operator = SimpleNamespace(poll=lambda situation: next(commands))
        handoff = Handoff(Guard(TimerScorer(), 9), operator, recorder=recorder)
        for _ in range(2):
            handoff.reset("a")
            handoff.step(lambda: MOVE)
        assert recorder.end(success=True).outcome is Outcome.SUCCESS


def test_frames_and_reused_buffers(tmp_path):
    action, position, image = np.zeros(7), np.zeros(3), np.zeros((8, 8, 3), np.uint8)
    with Recorder(tmp_path) as recorder:
        recorder.start(task="a")
        for value in (0, 1):
            action[:], position[:], image[:] = value, value, 200 * value
            recorder.observe(image, position=position)
            recorder.add(action)
        recorder.end(success=True)
    episode = read_episode(next(tmp_path.glob("episodes/*")), frames=True)
    assert episode.actions[:, 0].tolist() == episode.position[:, 0].tolist() == [0, 1]
    assert [Image.open(io.BytesIO(frame)).getpixel((0, 0))[0] for frame in episode.frames] == [0, 200]


@pytest.mark.parametrize(
    ("loop", "outcome", "steps"),
    [
        ("break before add", Outcome.STOPPED, 2),
        ("break after add", Outcome.STOPPED, 2),
        ("go on", Outcome.FAILURE, 5),
    ],
)
def test_beside_a_guard_a_stopped_episode_is_no_failure(tmp_path, loop, outcome, steps):
    guard = Guard(TimerScorer(), 2)
    with Recorder(tmp_path, guard=guard) as recorder:
        recorder.start(task="a")
        for _ in range(5):
            alarm = guard.update(MOVE, position=[1, 2, 3]).alarm
            if alarm and loop == "break before add":
                break
            recorder.add(MOVE)
            if alarm and loop == "break after add":
                break
        episode = recorder.end(success=False)
    assert (episode.outcome, [alarm.step for alarm in episode.alarms]) == (outcome, [2])
    assert episode.scores.tolist() == list(range(1, steps + 1))
    assert episode.position.shape == (steps, 3)


def test_of_a_chunk_only_the_executed_part_is_kept_and_an_alarming_chunk_is_not(tmp_path):
    guard = Guard(TimerScorer(), 7)
    guard.chunk_steps = 3
    chunk = np.arange(5)[:, None] * np.full(7, 0.1)
    with Recorder(tmp_path, guard=guard, chunk_steps=3) as recorder:
        recorder.start(task="a")
        while not guard.verdict.alarm:
            guard.update(chunk, joints=[1, 2])
            recorder.add(chunk)
        episode = recorder.end(success=False)
    np.testing.assert_array_equal(episode.actions, np.tile(chunk[:3], (2, 1)))
    assert (episode.outcome, episode.signals["joints"].shape) == (Outcome.STOPPED, (6, 2))
    assert read_episodes(tmp_path).chunk_steps == 3


@pytest.mark.parametrize("told", [True, False])
def test_beside_a_handoff_a_rescue_is_never_the_policys_success(tmp_path, told):
    commands = iter([None, None, None, Command(Request.TAKE_OVER, [0.5] * 6), Command(Request.HAND_BACK)])
    operator = SimpleNamespace(poll=lambda situation: next(commands))
    guard = Guard(TimerScorer(), 2)
    with Recorder(tmp_path, guard=guard, space=LIBERO) as recorder:
        handoff = Handoff(guard, operator, recorder=recorder if told else None)
        recorder.start(task="a")
        executed = []
        for step in range(5):
            executed.append(handoff.step(lambda: MOVE, position=[0, 0, step]))
            if not told:
                recorder.add(executed[-1])
        episode = recorder.end(success=True)
    assert episode.outcome is Outcome.ASSISTED
    np.testing.assert_array_equal(episode.actions, executed)
    if told:
        assert episode.intervention.tolist() == [False, False, True, True, False]
        assert episode.waiting.tolist() == [False, False, True, False, False]
        assert episode.position[:, 2].tolist() == [0, 1, 2, 3, 4]


def test_a_mistake_is_named_and_loses_nothing(tmp_path):
    with Recorder(tmp_path) as recorder:
        with pytest.raises(InputError, match=r"recorder\.start"):
            recorder.add(MOVE)
        recorder.start(task="a")
        recorder.add(MOVE, joints=[1, 2])
        for mistake, cause in (
            (lambda: recorder.add(MOVE[1:]), r"shape \(7,\)"),
            (lambda: recorder.add(MOVE, joints=[1]), r"joints must have shape \(2,\)"),
            (lambda: recorder.add(MOVE, image=np.zeros((3, 8, 8))), "uint8"),
            (lambda: recorder.end(success="yes"), "True, False or None"),
            (lambda: Recorder(tmp_path), "Another vla-guard"),
        ):
            with pytest.raises(InputError, match=cause):
                mistake()
        assert len(recorder.end(success=True)) == 1


def test_a_folder_holds_one_model_and_one_space(tmp_path):
    episodes = make_dataset(1).episodes
    record(tmp_path, episodes, MODEL, space=LIBERO)
    with pytest.raises(InputError, match="another model's run"):
        record(tmp_path, episodes, replace(MODEL, checkpoint="owner/second"))
    with pytest.raises(InputError, match="records actions of"):
        record(tmp_path, episodes, space=BRIDGE)


def test_runs_of_two_models_make_no_guard_together(tmp_path):
    record(tmp_path / "first", make_dataset(16).episodes, MODEL)
    record(tmp_path / "second", make_dataset(16, seed=1).episodes, replace(MODEL, checkpoint="owner/second"))
    with pytest.raises(InputError, match="two models"):
        calibrate([tmp_path / "first", tmp_path / "second"])


def test_successes_that_a_stopping_guard_let_through_set_no_threshold(tmp_path):
    guard = Guard(TimerScorer(), 2)
    with Recorder(tmp_path, guard=guard) as recorder:
        for steps, left_alone in ((2, None), (3, None), (4, True)):
            guard.reset()
            recorder.start(task="a", left_alone=left_alone)
            for _ in range(steps):
                guard.update(MOVE)
                recorder.add(MOVE)
            recorder.end(success=steps != 3)
    data = read_episodes(tmp_path)
    assert [len(episode) for episode in data.unaided()] == [2, 4]
    assert [len(episode) for episode in data.labelled()] == [4]


@pytest.mark.parametrize("chunk_steps", [None, 3])
@pytest.mark.parametrize("order", ["judge, add", "add, judge"])
@pytest.mark.parametrize("reset_first", [False, True])
def test_the_record_is_the_same_in_any_order_of_calls(tmp_path, chunk_steps, order, reset_first):
    guard = Guard(TimerScorer(), 6)
    guard.chunk_steps = chunk_steps
    with Recorder(tmp_path, guard=guard) as recorder:
        recorder.start(task="a")
        while not guard.verdict.alarm:
            done = guard.verdict.step + 1
            entropy = (done + np.arange(3.0))[:, None] * np.ones(7)
            action, entropy = (np.tile(MOVE, (3, 1)), entropy) if chunk_steps else (MOVE, entropy[0])
            if order == "add, judge":
                recorder.add(action)
            if not guard.update(action, entropy, joints=done).alarm and order == "judge, add":
                recorder.add(action)
        if reset_first:
            guard.reset()
        episode = recorder.end(success=False)
    assert (episode.outcome, [alarm.step for alarm in episode.alarms]) == (Outcome.STOPPED, [6])
    assert episode.entropy[:, 0].tolist() == (episode.scores - 1).tolist() == list(range(6))
    assert episode.signals["joints"][:, 0].tolist() == ([0, 0, 0, 3, 3, 3] if chunk_steps else list(range(6)))


def test_a_guarded_sitting_does_not_spoil_the_unguarded_one_before_it(tmp_path):
    record(tmp_path, make_dataset(4).episodes)
    guard = Guard(TimerScorer(), 0)
    with Recorder(tmp_path, guard=guard) as recorder:
        recorder.start(task="a")
        with pytest.raises(InputError, match=r"shape \(7,\)"):
            recorder.add(MOVE[1:])
        guard.update(MOVE)
        assert recorder.end(success=False).outcome is Outcome.STOPPED
        recorder.start(task="a")
        assert recorder.end(success=False, error=KeyError("camera")).error == "'camera'"
    assert len(read_episodes(tmp_path).labelled()) == 4
