"""The episodes that the demo plays and shows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vla_guard.calibration.alarms import share_saved
from vla_guard.core.errors import SetupError
from vla_guard.episodes.record import Episode, Outcome, Scene
from vla_guard.guard import Guard
from vla_guard.rollout import Job, Plan
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.listener import RunListener
from vla_guard.rollout.loop import Loop, Watch
from vla_guard.rollout.policies import ModelPolicy, Policy, RecordedPolicy
from vla_guard.rollout.recording import play_and_record
from vla_guard.rollout.video import VideoFrame
from vla_guard.rollout.workers import SimulatorSwitcher, Worker
from vla_guard.sim.graphics import check_libraries
from vla_guard.sim.suites import DEMO, DEMO_FOLDER

# From a seed whose failure alarms at the median step, so that the first impression is a typical one.
SCENES = [Scene(DEMO, task, seed, 0) for seed in range(3, 11) for task in (0, 1)]


def play_with_a_person(out: Path, listener: RunListener, port: int) -> list[Episode]:
    """The demo's episodes with handoff to the operator's page, recorded in the new run's folder `out`."""
    torch.set_num_threads(1)
    plan = Plan(checkpoint=DEMO, guard=Guard.load(DEMO_FOLDER / "guard.yaml"), on_alarm="handoff", workers=0)
    jobs = [Job(scene.name, scene) for scene in SCENES]
    return play_and_record(jobs, plan, out, {"suite": DEMO, "checkpoint": DEMO}, listener, port=port)


class Demo:
    """Guarded episodes of the demo's policy, and the two of them that are worth showing."""

    def __init__(self) -> None:
        check_libraries()
        # A second thread only slows a model this small.
        torch.set_num_threads(1)
        self.guard = Guard.load(DEMO_FOLDER / "guard.yaml")
        self._plan = Plan(checkpoint=DEMO, guard=self.guard, on_alarm="stop")
        self._policy = ModelPolicy(self._plan, DEMO)
        self._played: list[Episode] = []
        self._examples: dict[bool, Episode] = {}

    @property
    def shown(self) -> list[Episode]:
        """A success and a caught failure, each as it goes when nothing stops it."""
        return [self._examples[success] for success in (True, False) if success in self._examples]

    def guarded_episodes(self, watch: Watch) -> Iterator[tuple[Episode, Episode]]:
        """Yield each guarded episode, and how it goes with no guard, until there are two to show."""
        for episode in self._play(self._plan, self._policy, [Job(s.name, s) for s in SCENES], watch):
            left_alone = episode
            if episode.outcome is Outcome.STOPPED and episode.scene:
                # Only this can show that a stopped episode really was a failure.
                job = Job(episode.name, episode.scene)
                (left_alone,) = self._play(replace(self._plan, on_alarm="log"), self._policy, [job], watch)
            self._played.append(episode)
            if left_alone.success != bool(episode.alarms):
                self._examples.setdefault(bool(left_alone.success), left_alone)
            yield episode, left_alone
            if len(self._examples) == 2:
                return

    def render_videos(self) -> list[list[VideoFrame]]:
        """Replay the shown episodes under the guard, with video. It is too slow to render for them all."""
        attempts: dict[Attempt, None] = {}
        jobs = [Job(episode.name, episode.scene, episode) for episode in self.shown if episode.scene]
        list(
            self._play(
                replace(self._plan, checkpoint=None, video=True), RecordedPolicy(), jobs, attempts.setdefault
            )
        )
        return [attempt.video_frames for attempt in attempts]

    def summary(self) -> str:
        """A sentence or two on what the guard did."""
        stopped = sum(episode.outcome is Outcome.STOPPED for episode in self._played)
        text = f"The guard's callback stopped {stopped} of {len(self._played)} episodes."
        if failure := self._examples.get(False):
            step = failure.alarms[0].step
            saved = share_saved(np.array(step), np.array(len(failure)))
            text += f" It caught a failure at step {step} of {len(failure)}, saving {saved:.0%}."
        return text

    def _play(self, plan: Plan, policy: Policy, jobs: list[Job], watch: Watch) -> Iterator[Episode]:
        waiting = iter(jobs)
        loop = Loop(plan, policy, lambda previous: next(waiting, None), watch=watch)
        for result in loop.play([Worker(SimulatorSwitcher(plan.sensors, None))]):
            if result.episode.error:
                raise SetupError(f"{result.episode.error}. `vla-guard doctor` may say why.")
            yield result.episode
