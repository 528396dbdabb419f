"""One episode in a simulator while it is played."""

from dataclasses import replace

from vla_guard.core.actions import OPEN, Array, hold_still
from vla_guard.core.presets import LIBERO
from vla_guard.core.step import Chunk, Step
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.episodes.record import Episode
from vla_guard.guard import Guard
from vla_guard.handoff import Retry, ScriptedOperator
from vla_guard.rollout.plan import Job, Plan
from vla_guard.rollout.video import VideoFrame
from vla_guard.sim.interface import Observation
from vla_guard.sim.suites import SUITES
from vla_guard.supervisor import Control, Operator, Situation, Supervisor

# A person's steps do not count against the suite's limit, up to this many: ten minutes.
LIVE_EXTRA_STEPS = 12_000
# In metres. The simulated Panda's empty fingers shut to 0.001, and on the rim of LIBERO's bowl to 0.004.
EMPTY_WIDTH = 0.0015


class Attempt:
    """Each step is `wants_policy`, `decide`, then `observe`, until `decide` or `observe` ends it.

    Attributes:
        observation: The simulator's latest.
        proposals: How many actions the policy has proposed.
        since_retry: The same since the last retry, after which a replay starts its recording again.
        video_frames: If the plan asks for a video.
    """

    def __init__(
        self, job: Job, plan: Plan, task: str, observation: Observation, operator: Operator | None
    ) -> None:
        self.job = job
        self.task = task
        self.observation = observation
        self.proposals = self.since_retry = 0
        self.video_frames: list[VideoFrame] = []
        self._plan = plan
        self._assisted_steps = 0
        self._limit = plan.max_steps or max(SUITES[job.scene.suite].step_limit, len(job.recorded or ()))

        self.guard = plan.guard.copy(plan.guard.on_alarm) if plan.guard else Guard.for_faults()
        self.guard.declare_space(LIBERO)
        left_alone = plan.leaves_alone(job)
        operator = None if left_alone else _operator_for(plan, operator)
        self._supervisor = Supervisor(self.guard, operator, plan.operator_timeout, notify=plan.notify)
        self._episode: Episode | None = None
        self._supervisor.begin_record(task, left_alone)
        # The guard knows a task as its calibration data worded it. Every scene begins with the hand open.
        self._supervisor.reset(job.recorded.task if job.recorded else task, last_action=hold_still(OPEN))

    def __len__(self) -> int:
        return self._supervisor.steps

    @property
    def control(self) -> Control:
        return self._supervisor.control

    @property
    def needs_attention(self) -> bool:
        """Whether an alarm stands that no retry sees to."""
        return self._supervisor.needs_attention

    @property
    def steps_left(self) -> int:
        """Until the episode runs out of steps."""
        extra = min(self._assisted_steps, LIVE_EXTRA_STEPS) if self._plan.live else 0
        return self._limit + extra - len(self)

    def situation(self) -> Situation:
        return self._supervisor.situation()._replace(image=self.observation.view)

    def wants_policy(self) -> bool:
        """Take the operator's commands, and say whether the policy has control."""
        seen = self.observation
        if self._plan.frames and seen.image is not None:
            self._supervisor.recording.observe({}, to_jpeg(seen.image))
        picture = seen.image if seen.view is None else seen.view
        was_retrying = self.control is Control.RETRYING
        has_control = self._supervisor.poll(picture, seen.layout, **seen.signals) is Control.AUTONOMOUS
        if was_retrying and has_control:
            self.since_retry = 0
        return has_control

    def decide(self, step: Step | None) -> Array | None:
        """The action to execute, or None if the episode ends here."""
        if step is None and self.control is Control.AUTONOMOUS:
            # A recording has run out of actions.
            return None
        self.proposals += step is not None
        self.since_retry += step is not None
        actions = self._supervisor.decide(Chunk([step]) if step else None)
        action = None if actions is None else actions[0]
        self._assisted_steps += self.control in (Control.PAUSED, Control.HUMAN)
        self._film(len(self) - (action is not None))
        return action

    def observe(self, observation: Observation) -> bool:
        """Take the simulator's answer, and say whether the episode goes on."""
        self.observation = observation
        if observation.success or self.steps_left <= 0:
            self._film(len(self))
            return False
        return True

    def episode(self, error: str | None = None, ending: str | None = None) -> Episode:
        """End the episode, if it is not ended yet, and return its record.

        Args:
            error: What crashed it, if anything did.
            ending: Why it is cut short, if it is.
        """
        if self._episode is None:
            if ending:
                self._supervisor.abort(ending)
            self._episode = self._placed(self._supervisor.end(self.observation.success, error=error))
        return self._episode

    def _placed(self, episode: Episode) -> Episode:
        """`episode` with its name and scene."""
        scene = self.job.scene
        episode = replace(episode, name=self.job.name, scene=scene, suite=scene.suite, step_limit=self._limit)
        recorded = self.job.recorded
        if recorded and episode.unaided:
            # A replay does not turn what a guard or a person did into the policy's own outcome.
            episode.outcome = episode.outcome if recorded.unaided else recorded.outcome
            episode.left_alone = episode.left_alone and recorded.left_alone is not False
        return episode

    def _film(self, step: int) -> None:
        if not self._plan.video or self.observation.view is None:
            return
        status = self.control.value
        if self.observation.success:
            status = "success"
        elif self.control is Control.ABORTED:
            status = "stopped"
        verdict = self.guard.verdict if self._plan.guard else None
        self.video_frames.append(VideoFrame(to_jpeg(self.observation.view), self.task, step, status, verdict))


def _operator_for(plan: Plan, person: Operator | None) -> Operator | None:
    """Who takes the arm at an alarm, or None if the episode stops there."""
    helper = (person or ScriptedOperator()) if plan.on_alarm == "handoff" else None
    return Retry(plan.most_retries, then=helper, empty_width=EMPTY_WIDTH) if plan.most_retries else helper
