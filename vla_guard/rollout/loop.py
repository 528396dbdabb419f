"""The one control loop, which `run`, `replay` and `demo` all use."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_guard.core.actions import AXES
from vla_guard.core.errors import VlaGuardError
from vla_guard.core.step import Step
from vla_guard.episodes.record import Episode, Outcome, Scene
from vla_guard.handoff import Operator
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.policies import Policy
from vla_guard.rollout.video import FPS, encode
from vla_guard.rollout.workers import Worker

# Runs of an episode whose worker keeps dying, before it is reported as a crash.
MAX_TRIES = 3

TakeJob = Callable[[Scene | None], Job | None]
Watch = Callable[[Attempt], object]


@dataclass
class _Slot:
    worker: Worker
    job: Job
    tries: int = 1
    attempt: Attempt | None = None


@dataclass
class Loop:
    """The policy serves a batch of simulators while the rest step. A finished episode is replaced at once."""

    plan: Plan
    policy: Policy
    take_job: TakeJob
    batch_size: int = 1
    operator: Operator | None = None
    watch: Watch | None = None

    def __post_init__(self) -> None:
        self._pending: dict[Future[Any], _Slot] = {}
        self._ready: list[tuple[_Slot, Attempt]] = []
        self._finished: list[Result] = []

    def play(self, workers: list[Worker]) -> Iterator[Result]:
        try:
            for worker in workers:
                self._begin(worker, None)
            while self._pending or self._ready:
                started = time.monotonic()
                self._collect()
                # Handed out before their successors step, so that a later error loses none of them.
                while self._finished:
                    yield self._finished.pop(0)
                self._act()
                if self.plan.live:
                    time.sleep(max(0, started + 1 / FPS - time.monotonic()))
            yield from self._finished
        finally:
            for worker in workers:
                worker.close()
            if self.plan.notify:
                # A cluster's actor is killed, and never exits by itself.
                self.plan.notify.flush()

    def _begin(self, worker: Worker, previous: Scene | None) -> None:
        job = self.take_job(previous)
        if job:
            self._pending[worker.call("reset", job.scene)] = _Slot(worker, job)

    def _collect(self) -> None:
        """Wait for a full batch, though not for simulators that are resetting, which takes seconds."""
        while True:
            for future in [future for future in self._pending if future.done()]:
                self._receive(self._pending.pop(future), future)
            stepping = any(slot.attempt is not None for slot in self._pending.values())
            if (
                self._finished
                or not self._pending
                or len(self._ready) >= (self.batch_size if stepping else 1)
            ):
                return
            wait(self._pending, return_when=FIRST_COMPLETED)

    def _receive(self, slot: _Slot, future: Future[Any]) -> None:
        error = future.exception()
        if error:
            slot.worker.close()
            if isinstance(error, BrokenProcessPool) and slot.tries < MAX_TRIES:
                self._pending[slot.worker.call("reset", slot.job.scene)] = _Slot(
                    slot.worker, slot.job, slot.tries + 1
                )
            else:
                self._crash(slot, "simulator", error)
        elif slot.attempt is None:
            task, observation = future.result()
            slot.attempt = Attempt(slot.job, self.plan, task, observation, self.operator)
            self._ready.append((slot, slot.attempt))
        elif slot.attempt.observe(future.result()):
            self._ready.append((slot, slot.attempt))
        else:
            self._finish(slot)

    def _act(self) -> None:
        batch, self._ready = self._ready[: self.batch_size], self._ready[self.batch_size :]
        asking = [attempt for _, attempt in batch if attempt.wants_policy()]
        try:
            steps = dict(zip(asking, self.policy.propose(asking))) if asking else {}
        except Exception as error:
            for slot, _ in batch:
                self._crash(slot, "policy", error)
            return
        for slot, attempt in batch:
            self._execute(slot, attempt, steps.get(attempt))

    def _execute(self, slot: _Slot, attempt: Attempt, step: Step | None) -> None:
        action = attempt.decide(step)
        if self.watch:
            self.watch(attempt)
        if action is None:
            self._finish(slot)
        else:
            self._pending[slot.worker.call("step", action)] = slot

    def _crash(self, slot: _Slot, culprit: str, error: BaseException) -> None:
        # A missing library or a wrong setting would crash every episode, and has a message of its own.
        if isinstance(error, VlaGuardError):
            raise error
        self._finish(slot, f"The {culprit} crashed: {type(error).__name__}: {error}")

    def _finish(self, slot: _Slot, error: str | None = None) -> None:
        job, attempt = slot.job, slot.attempt
        if attempt is None:
            episode = Episode(
                job.name, "", Outcome.CRASHED, False, np.empty((0, len(AXES))), scene=job.scene, error=error
            )
        else:
            episode = attempt.episode(error)
        video = encode(attempt.video_frames) if attempt is not None and attempt.video_frames else None
        self._finished.append(Result(episode, self.policy.identity, video))
        self._begin(slot.worker, job.scene)
