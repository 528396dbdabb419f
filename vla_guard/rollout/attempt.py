"""One episode while it is played: what the guard and the operator decide, and what gets recorded."""

from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import AXES, Array
from vla_guard.core.pictures import to_jpeg
from vla_guard.episodes.record import Alarm, Episode, Outcome
from vla_guard.guard import Guard, Verdict
from vla_guard.handoff import Control, Handoff, Operator, ScriptedOperator
from vla_guard.policies.tokens import Prediction
from vla_guard.rollout.plan import Job, Plan
from vla_guard.rollout.video import VideoFrame
from vla_guard.scoring import TimerScorer
from vla_guard.sim.interface import Observation
from vla_guard.sim.suites import SUITES

# A person's steps do not count against the suite's limit, up to this many: ten minutes.
LIVE_EXTRA_STEPS = 12_000
_NOT_ASKED = np.full(len(AXES), np.nan)


class _Row(NamedTuple):
    action: Array
    proposed: Array
    entropy: Array
    position: Array
    score: float
    intervention: bool


class Attempt:
    """Each step is `wants_policy`, `decide`, then `observe`, until `decide` or `observe` ends it."""

    def __init__(
        self, job: Job, plan: Plan, task: str, observation: Observation, operator: Operator | None
    ) -> None:
        self.job, self.task, self.observation = job, task, observation
        self.proposals, self.stopped = 0, False
        self.video_frames: list[VideoFrame] = []
        self._plan, self._rows = plan, list[_Row]()
        self._frames: list[bytes] = []
        self._alarms: list[Alarm] = []
        self._assisted_steps = 0
        self._limit = plan.max_steps or max(SUITES[job.scene.suite].step_limit, len(job.recorded or ()))
        # With no guard, one that alarms only at the model's faults stands in, so that those are recorded.
        self.guard = (plan.guard or Guard(TimerScorer(), np.inf)).copy(self._on_alarm)
        self._handoff = None
        if plan.on_alarm == "handoff":
            self._handoff = Handoff(self.guard, operator or ScriptedOperator(), plan.operator_timeout)
        # The guard knows a task as its calibration data worded it.
        (self._handoff or self.guard).reset(job.recorded.task if job.recorded else task)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def control(self) -> Control:
        return self._handoff.control if self._handoff else Control.AUTONOMOUS

    def wants_policy(self) -> bool:
        if self._handoff:
            self._handoff.poll(self.observation.view, self.observation.layout)
        return self.control is Control.AUTONOMOUS

    def decide(self, prediction: Prediction | None) -> Array | None:
        """The action to execute, or None if the episode ends here."""
        self._proposed, entropy, score = _NOT_ASKED, None, np.nan
        if prediction:
            self._proposed, entropy, fault, _ = prediction
            self.proposals += 1
            judged = entropy if self._plan.guard else None
            score = self.guard.update(self._proposed, judged, fault=fault, converted=True).score
            withheld = self.guard.verdict.alarm and (self.stopped or self._handoff)
            if self._plan.checkpoint and not withheld and not np.isfinite(np.asarray(entropy)).all():
                raise ArithmeticError("the model's logits are NaN")
        elif self.control is Control.AUTONOMOUS:
            return None
        action = self._handoff.decide(self._proposed) if self._handoff else self._proposed
        self.stopped |= action is None
        self._shoot()
        if self.stopped or action is None:
            return None
        assisted = self.control is not Control.AUTONOMOUS
        self._assisted_steps += assisted
        nats = _NOT_ASKED if entropy is None else entropy
        self._rows.append(_Row(action, self._proposed, nats, self.observation.position, score, assisted))
        if self._plan.frames and self.observation.image is not None:
            self._frames.append(to_jpeg(self.observation.image))
        return action

    def observe(self, observation: Observation) -> bool:
        """Take the simulator's answer, and say whether the episode goes on."""
        self.observation = observation
        extra = min(self._assisted_steps, LIVE_EXTRA_STEPS) if self._plan.live else 0
        if observation.success or len(self) >= self._limit + extra:
            self._shoot()
            return False
        return True

    def episode(self, error: str | None = None) -> Episode:
        def column(name: str, *shape: int) -> Array:
            return np.array([getattr(row, name) for row in self._rows], dtype=float).reshape(-1, *shape)

        recorded, dof = self.job.recorded, len(AXES)
        has_entropy = recorded is None or recorded.entropy is not None
        return Episode(
            name=self.job.name,
            task=self.task,
            outcome=Outcome.CRASHED if error else self._outcome(),
            success=self.observation.success and not (error or self.stopped),
            actions=column("action", dof),
            entropy=column("entropy", dof) if has_entropy else None,
            position=column("position", 3),
            scene=self.job.scene,
            suite=self.job.scene.suite,
            scores=column("score") if self._plan.guard else None,
            proposed=column("proposed", dof) if self._handoff else None,
            intervention=column("intervention").astype(bool) if self._handoff else None,
            frames=self._frames if self._plan.frames else None,
            alarms=self._alarms,
            error=error,
        )

    def _outcome(self) -> Outcome:
        if self.stopped or self._assisted_steps:
            return Outcome.STOPPED if self.stopped else Outcome.ASSISTED
        # A replay does not turn what a guard or a person did into the policy's own outcome.
        if self.job.recorded and self.job.recorded.outcome not in (Outcome.SUCCESS, Outcome.FAILURE):
            return self.job.recorded.outcome
        return Outcome.SUCCESS if self.observation.success else Outcome.FAILURE

    def _on_alarm(self, verdict: Verdict) -> None:
        reason = verdict.reason or ""
        self._alarms.append(
            Alarm(len(self), verdict.score, verdict.threshold, reason, self._proposed.tolist())
        )
        self.stopped = self._plan.on_alarm == "stop"

    def _shoot(self) -> None:
        if self._plan.video and self.observation.view is not None:
            status = (
                "success" if self.observation.success else "stopped" if self.stopped else self.control.value
            )
            verdict = self.guard.verdict if self._plan.guard else None
            self.video_frames.append(
                VideoFrame(to_jpeg(self.observation.view), self.task, len(self), status, verdict)
            )
