"""Against real LeRobot, in an environment of its own. scripts/test_lerobot.sh makes it and runs these."""

import json
import os
import pty
import select
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.lerobot.saved import KEPT, SO101, STEERED, TASKS, corrected_run
from vla_guard import ActionSpace, Guard, calibrate, read_episodes
from vla_guard.episodes import Outcome
from vla_guard.episodes.lerobot import export_lerobot
from vla_guard.scoring import TimerScorer

PYTHON = os.environ.get("VLA_GUARD_LEROBOT_PYTHON", "")
HERE = Path(__file__).parent
PATIENCE = 240

pytestmark = pytest.mark.skipif(not PYTHON, reason="run scripts/test_lerobot.sh (docs/lerobot.md)")


def environment(folder):
    # With no display, LeRobot reads its keys from the terminal.
    inherited = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    own = {"PYTHONPATH": HERE.parents[1], "HF_HOME": folder / "hf", "ARM_LOG": folder / "arm.jsonl"}
    return inherited | {name: str(path) for name, path in own.items()}


def in_lerobot(script, root):
    command = [PYTHON, HERE / "in_lerobot" / script, root]
    done = subprocess.run(command, env=environment(root.parent), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def load(root):
    return json.loads(in_lerobot("load.py", root).splitlines()[-1])


class Terminal:
    """A person at the terminal of a running `lerobot-rollout`."""

    def __init__(self, keyboard, log):
        self.keyboard, self.log, self.screen = keyboard, log, ""

    def press(self, key):
        os.write(self.keyboard, key.encode())

    def events(self, *kinds):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [(kind, values) for kind, values in map(json.loads, lines) if kind in kinds]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and "Traceback" not in self.screen[:-1500], self.screen[-4000:]
            if select.select([self.keyboard], [], [], 0.01)[0]:
                self.screen += os.read(self.keyboard, 1 << 16).decode(errors="replace")

    def shows(self, text):
        self.until(lambda: text in self.screen)
        self.screen = self.screen.partition(text)[2]

    def sees(self, count, kind):
        before = len(self.events(kind))
        self.until(lambda: len(self.events(kind)) >= before + count)


@contextmanager
def rollout(folder, name, *options):
    (folder / "arm.jsonl").unlink(missing_ok=True)
    command = [
        *(PYTHON, HERE / "in_lerobot/rollout.py", "--strategy.type=vla_guard", "--policy.path=policy"),
        *("--robot.type=simulated_so101", "--teleop.type=simulated_leader", "--play_sounds=false"),
        *(f"--dataset.repo_id=local/rollout_{name}", f"--dataset.root={name}", "--dataset.push_to_hub=false"),
        *(f"--dataset.single_task={TASKS[0]}", "--dataset.video=false", f"--strategy.record={name}-run"),
        *options,
    ]
    keyboard, tty = pty.openpty()
    process = subprocess.Popen(
        command, cwd=folder, env=environment(folder), stdin=tty, stdout=tty, stderr=tty
    )
    terminal = Terminal(keyboard, folder / "arm.jsonl")
    try:
        yield terminal
        terminal.press("\x1b")
        terminal.until(lambda: process.poll() is not None)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(tty)


def correct(terminal, announced="paused -> correcting"):
    terminal.press("\t")
    terminal.shows(announced)
    terminal.sees(20, "leader")
    terminal.press("\t")
    terminal.shows("correcting -> paused")


def test_lerobot_loads_an_export(tmp_path):
    run = corrected_run(tmp_path / "run")
    export_lerobot(run, tmp_path / "whole")
    found = load(tmp_path / "whole")
    assert (found["fps"], found["episodes"], found["merged_frames"]) == (30, 3, 2 * len(KEPT))
    assert found["action"] == [[step] * 6 for step in KEPT]
    assert found["observation.state"] == [[step - 0.5] * 6 for step in KEPT]
    assert found["intervention"] == [step in STEERED for step in KEPT]
    assert found["task"] == [TASKS[index % 2] for index in found["episode_index"]]
    assert np.allclose(found["brightness"], np.array(KEPT) * 10 / 255, atol=0.01)
    assert np.allclose(found["action_mean"], np.mean(KEPT))
    assert found["batch"]["action"] == [4, 2, 6]
    assert found["batch"]["observation.images.image"] == [4, 3, 24, 32]


def test_the_recordings_of_lerobot_eval_read_as_one(tmp_path):
    in_lerobot("record_evaluation.py", tmp_path / "eval")
    episodes = read_episodes(tmp_path / "eval", space=ActionSpace(["x", "y"], absolute=False)).episodes
    assert [episode.name for episode in episodes] == [f"recordings-push_0-env_{n}-0" for n in range(3)]
    assert [(len(episode), episode.success) for episode in episodes] == [(3, True), (5, True), (6, False)]
    assert episodes[0].signals["joints"].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_from_recorded_attempts_to_an_alarm_and_a_correction(tmp_path):
    uploading = (
        "--strategy.record_autonomous=true",
        "--strategy.upload_every_n_episodes=2",
        "--dataset.push_to_hub=true",
    )
    with rollout(tmp_path, "first", *uploading) as terminal:
        for attempt in range(5):
            if attempt:
                terminal.press(" ")
            terminal.sees(60, "policy")
            terminal.press("y")
            terminal.shows("Attempt succeeded")
    assert [episodes for _, (episodes,) in terminal.events("upload")] == [2, 4, 5]
    attempts = read_episodes(tmp_path / "first-run")
    lerobots = read_episodes(tmp_path / "first", outcomes="success")
    assert attempts.space == lerobots.space == SO101 and attempts.control_rate == 30
    assert len(attempts.labelled()) == len(lerobots.episodes) == 5
    for ours, theirs in zip(attempts.episodes, lerobots.episodes):
        assert np.allclose(ours.actions, theirs.actions)
        assert np.allclose(ours.signals["joints"], theirs.signals["joints"], atol=1e-4)
    calibrate(attempts, 0.2).guard.save(tmp_path / "guard.yaml")

    with rollout(tmp_path, "second", "--strategy.guard=guard.yaml", "--robot.jams_after=15") as terminal:
        terminal.shows("vla-guard paused the arm")
        # Someone who saw the trouble too reaches for the pause key, which also resumes.
        terminal.press(" ")
        terminal.sees(45, "follower")
        before_help = terminal.events("policy", "follower")
        correct(terminal)
        terminal.press(" ")
        terminal.sees(3, "policy")
        terminal.press("y")
        terminal.shows("Attempt succeeded")

    (episode,) = read_episodes(tmp_path / "second-run").episodes
    alarm = episode.alarms[0]
    proposed = [values for kind, values in before_help if kind == "policy"]
    sent = [values for kind, values in before_help if kind == "follower"]
    assert len(proposed) == alarm.step + 1 and proposed[-1] == alarm.action
    assert sent[: alarm.step] == proposed[:-1]
    # The jammed elbow is held where it is, and no longer pushed. The gripper keeps its command.
    (hold,) = np.unique(sent[alarm.step :], axis=0)
    assert hold[2] == pytest.approx(-20, abs=1.5) and hold[5] == proposed[-2][5]
    assert hold.tolist() == episode.actions[alarm.step].tolist()
    assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
    assert not episode.intervention[alarm.step :].all()

    steered = [values for _, values in terminal.events("leader")]
    assert np.allclose(steered[0], sent[-1], atol=0.3)
    assert np.allclose(episode.actions[episode.intervention & ~episode.waiting], steered)
    found = load(tmp_path / "second")
    assert found["episodes"] == 1 and all(found["intervention"])
    assert np.allclose(found["action"], steered)
    print(f"Alarm at step {alarm.step} ({alarm.reason}); {len(steered)} frames of correction.")


def test_an_alarm_at_the_first_action_makes_no_arm_jump(tmp_path):
    Guard(TimerScorer(), -1, space=SO101).save(tmp_path / "guard.yaml")
    options = ("--strategy.guard=guard.yaml", "--robot.can_hold=false", "--interpolation_multiplier=2")
    with rollout(tmp_path, "data", *options, "--return_to_initial_position=false") as terminal:
        terminal.shows("autonomous -> paused")
        assert not terminal.events("follower")
        correct(terminal)
        terminal.press("n")
        terminal.shows("Attempt failed")
    assert np.allclose(terminal.events("follower")[0][1], 20, atol=1.5)
    (ours,), (theirs,) = (read_episodes(tmp_path / name).episodes for name in ("data-run", "data"))
    assert np.allclose(ours.actions[~ours.waiting], theirs.actions)


def test_with_inference_in_the_background_and_a_leader_without_motors(tmp_path):
    Guard(TimerScorer(), 14.5, space=SO101).save(tmp_path / "guard.yaml")
    options = ("--inference.type=rtc", "--inference.rtc.enabled=false", "--teleop.has_motors=false")
    with rollout(tmp_path, "data", "--strategy.guard=guard.yaml", *options) as terminal:
        terminal.shows("A correction moves the follower to the leader")
        terminal.sees(5, "follower")
        sent = [values for _, values in terminal.events("follower")]
        correct(terminal, announced="Moving the follower to the leader")
        since_the_pause = [values for _, values in terminal.events("follower")][len(sent) - 1 :]
        terminal.press("n")
        terminal.shows("Attempt failed")
    (episode,) = read_episodes(tmp_path / "data-run").episodes
    assert sent[-1] == episode.actions[episode.waiting][0].tolist() != episode.alarms[0].action
    # The leader is 50 degrees away, and the follower takes 3 seconds to get there.
    assert np.abs(np.diff(since_the_pause, axis=0)).max() < 1.5


def test_a_yam_with_no_task_is_held_corrected_and_saved_unlabelled(tmp_path):
    (tmp_path / "yam.yaml").write_text(json.dumps(SO101.replace(feedback=None).as_dict()))
    options = ("--robot.driver=yam_follower", "--strategy.space=yam.yaml", "--dataset.single_task=")
    jammed = ("--robot.jams_after=5", "--robot.can_hold=false", "--return_to_initial_position=false")
    with rollout(tmp_path, "data", *options, *jammed) as terminal:
        terminal.sees(20, "policy")
        terminal.press("n")
        terminal.shows("Attempt failed")
        terminal.sees(5, "follower")
        assert terminal.events("follower")[-1][1][2] == pytest.approx(-20, abs=1.5)
        terminal.press(" ")
        terminal.sees(10, "policy")
        terminal.press(" ")
        terminal.shows("autonomous -> paused")
        correct(terminal)
        terminal.press("y")
        terminal.shows("Attempt succeeded")
        terminal.press(" ")
        terminal.sees(10, "policy")
    episodes = read_episodes(tmp_path / "data-run").episodes
    assert [episode.outcome.value for episode in episodes] == ["failure", "assisted", "unlabelled"]
    assert {episode.task for episode in episodes} == {"task 0"}
    steered = [values for _, values in terminal.events("leader")]
    assert episodes[1].actions[episodes[1].intervention].tolist() == steered


def test_a_base_that_a_pause_would_not_stop_is_refused(tmp_path):
    with rollout(
        tmp_path, "data", "--robot.has_wheels=true", "--return_to_initial_position=false"
    ) as terminal:
        terminal.until(lambda: "A pause could not stop x.vel" in terminal.screen or terminal.events("policy"))
        terminal.screen = ""
    assert not terminal.events("policy", "follower")
