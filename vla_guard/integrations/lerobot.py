"""`lerobot-rollout --strategy.type=vla_guard`: LeRobot's DAgger strategy, with a guard to press its pause.

The control loop, the leader arm's handover and the data set of corrections are LeRobot's own. Importing
this module registers the strategy, and needs LeRobot 0.7.
"""

import logging
import math
import pkgutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lerobot.common.control_utils import (
    follower_smooth_move_to,
    teleop_smooth_move_to,
    teleop_supports_feedback,
)
from lerobot.processor import transition_to_robot_action
from lerobot.rollout.configs import DAggerStrategyConfig, RolloutStrategyConfig
from lerobot.rollout.context import RolloutContext
from lerobot.rollout.strategies.dagger import DAggerEvents, DAggerPhase, DAggerStrategy
from lerobot.utils.action_interpolator import ActionInterpolator
from lerobot.utils.keyboard_input import create_key_listener
from lerobot.utils.utils import log_say

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space_file import as_space
from vla_guard.core.tasks import task_key
from vla_guard.guard import Guard
from vla_guard.integrations.leader_arm import LeaderArmSupervisor, space_for_robot
from vla_guard.supervisor import Control, Recorder

logger = logging.getLogger(__name__)

# One key both pauses and resumes. A press this soon after an alarm's handover was meant to pause.
REACTION_SECONDS = 1.0
PAUSE_OR_RESUME, CORRECTION = "pause_resume", "correction"
# How long the follower takes to reach a leader that has no motors. LeRobot homes an arm in the same time.
APPROACH_SECONDS = 3.0
# As the reader of LeRobot's data sets calls a task with no instruction, so that a guard fits both.
UNNAMED_TASK = "task 0"

# LeRobot's actions and observations, by key.
Values = dict[str, Any]


@RolloutStrategyConfig.register_subclass("vla_guard")
@dataclass
class GuardedDAggerConfig(DAggerStrategyConfig):
    """DAgger, paused by a vla-guard guard before the action that alarms."""

    # A file from `vla-guard calibrate`. Without one, attempts are only recorded.
    guard: str | None = None
    # A folder for the attempts and their outcomes, which `vla-guard calibrate` reads.
    record: str | None = None
    # An action space's name or file, for a robot whose type does not settle it and a run with no guard.
    space: str | None = None
    # MODULE:CLASS for each score of your own that the guard uses.
    scores: list[str] = field(default_factory=list)
    # The keys that end an attempt.
    success_key: str = "y"
    failure_key: str = "n"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.guard and not self.record:
            raise InputError("Give --strategy.guard=FILE, or --strategy.record=FOLDER to record for one.")
        keys = [self.success_key, self.failure_key, *vars(self.keyboard).values(), "esc"]
        if len(set(keys)) < len(keys):
            raise InputError(f"Each key can have only one job, and these are in use: {', '.join(keys)}.")
        # A bad file is refused now, before a policy is loaded or a motor is powered.
        self.load_guard()
        as_space(self.space)

    def load_guard(self) -> Guard:
        """The user's guard, or else one that alarms only at an action that cannot be trusted."""
        if not self.guard:
            return Guard.for_faults()
        guard = Guard.load(self.guard, scores=[pkgutil.resolve_name(name) for name in self.scores])
        if guard.chunk_steps:
            raise InputError("LeRobot gives one action at a time, so calibrate without --chunk-steps.")
        return guard


class GatedInterpolator(ActionInterpolator):
    """Every action of every inference engine passes here, before any move towards it is sent."""

    def __init__(self, multiplier: int, admit: Callable[[Array], bool]) -> None:
        super().__init__(multiplier)
        self._admit = admit

    def add(self, action: Any) -> None:
        # With nothing added the interpolator stays empty, and LeRobot sends nothing.
        if self._admit(np.array(action.tolist())):
            super().add(action)


class GuardedEvents(DAggerEvents):
    """DAgger's keys and pedals, less a press that would resume the policy by accident.

    Attributes:
        resumable_from: The `time.monotonic` before which a pause cannot be ended.
    """

    resumable_from = 0.0

    def request_transition(self, event: str) -> None:
        if event != PAUSE_OR_RESUME or time.monotonic() >= self.resumable_from:
            super().request_transition(event)

    @property
    def alarmed(self) -> bool:
        """Whether the guard has asked for a pause that the loop has not finished making."""
        return self.resumable_from == math.inf

    def pause(self) -> None:
        """Pause the policy until `release`."""
        self.resumable_from = math.inf
        super().request_transition(PAUSE_OR_RESUME)

    def release(self) -> None:
        """Let a person end the pause, once they have had time to notice it."""
        self.resumable_from = time.monotonic() + REACTION_SECONDS


class GuardedDAgger(DAggerStrategy):
    """LeRobot finds this class by its config's name.

    An attempt is one episode of the supervisor. It begins with the policy's first action, and lasts until a
    person gives its outcome.
    """

    config: GuardedDAggerConfig

    def __init__(self, config: GuardedDAggerConfig) -> None:
        super().__init__(config)
        self._events = GuardedEvents()
        self._recorder: Recorder | None = None
        # The outcome key that was pressed, until the control loop takes it up.
        self._marked_success: bool | None = None
        self._correction_ticks = self._saved_attempts = 0

    def setup(self, ctx: RolloutContext) -> None:
        self._ctx = ctx
        cfg, robot = ctx.runtime.cfg, ctx.hardware.robot_wrapper
        self._keys = ctx.data.ordered_action_keys
        self._state_keys = ctx.data.dataset_features["observation.state"]["names"]
        self._task = cfg.dataset.single_task if task_key(cfg.dataset.single_task) else UNNAMED_TASK
        self._enable_hold()
        self._observation = robot.get_observation()

        guard = self.config.load_guard()
        given = as_space(self.config.space) or guard.space
        space = space_for_robot(robot.robot_type, self._keys, self._state_keys, self._pose(), given)
        guard.declare_space(space)
        self._feedback = str(space.feedback)
        self._supervisor = LeaderArmSupervisor(guard, cfg.fps)
        if self.config.record:
            self._recorder = Recorder(self.config.record, space=space, guard=guard, control_rate=cfg.fps)
            self._recorder.record_for(self._supervisor)

        super().setup(ctx)
        self._interpolator = GatedInterpolator(cfg.interpolation_multiplier, self._admit)
        # An episode of LeRobot's data set ends with its attempt, and not when its video has grown large.
        self._episode_duration_s = math.inf
        self._listen()

    def teardown(self, ctx: RolloutContext) -> None:
        try:
            if self._recorder:
                if self._supervisor.recording.has_steps:
                    # LeRobot calls this from a `finally`, so an error that ended its loop is still in flight.
                    error = sys.exc_info()[1]
                    crash = f"The loop raised {error!r}." if isinstance(error, Exception) else None
                    self._supervisor.end(self._marked_success, error=crash)
                self._recorder.close()
        finally:
            super().teardown(ctx)

    def _enable_hold(self) -> None:
        """DAgger's pause repeats the last action, unless the robot has a hold. A base would drive on."""
        robot = self._ctx.hardware.robot_wrapper
        speeds = [key for key in self._keys if not key.endswith(".pos")]
        if speeds and not robot.supports_command_hold:
            raise InputError(f"A pause could not stop {', '.join(speeds)}, as this robot has no hold().")
        if robot.supports_command_hold or robot.supports_position_hold:
            robot.configure_hold()

    def _listen(self) -> None:
        """Take DAgger's keys over, since two listeners would each get a part of a terminal's input."""
        if self._listener:
            self._listener.stop()
        keys = self.config.keyboard
        self._listener: Any = create_key_listener(
            self._on_key,
            controls_help=f"{keys.pause_resume}=pause or resume, {keys.correction}=correct, "
            f"{self.config.success_key}=succeeded, {self.config.failure_key}=failed, esc=stop",
        )

    def _on_key(self, key: str) -> None:
        keys, events = self.config.keyboard, self._events
        if key in (self.config.success_key, self.config.failure_key):
            self._marked_success = key == self.config.success_key
        elif key == "esc":
            events.stop_recording.set()
        elif key == keys.upload:
            events.upload_requested.set()
        elif key in (keys.pause_resume, keys.correction):
            events.request_transition(PAUSE_OR_RESUME if key == keys.pause_resume else CORRECTION)

    def _say(self, text: str, wait: bool = False) -> None:
        log_say(text, self._ctx.runtime.cfg.play_sounds, blocking=wait)

    def _pose(self) -> Array:
        """Where the arm was last measured, shape (dof,), with zero for each axis that takes a speed."""
        return np.array([self._observation[key] if key.endswith(".pos") else 0.0 for key in self._keys])

    def _signals(self) -> dict[str, Array]:
        return {"joints": _vector(self._observation, self._state_keys), self._feedback: self._pose()}

    def _admit(self, action: Array) -> bool:
        supervisor = self._supervisor
        if supervisor.recording.log is None:
            supervisor.reset(self._task, left_alone=supervisor.guard.faults_only, last_action=self._pose())
        admitted = supervisor.admit(action, self._signals())
        if not admitted:
            self._events.pause()
        return admitted

    def _hold_follower(self, last_action: Values | None) -> Values | None:
        """Stop the follower where it is, and return that pose. DAgger would push a jammed joint on."""
        robot = self._ctx.hardware.robot_wrapper
        self._observation = robot.get_observation()
        hold = (
            self._pose() if self._supervisor.recording.log is None else self._supervisor.hold(self._signals())
        )
        if hold is None:
            return last_action
        pose = dict(zip(self._keys, hold.tolist()))
        if last_action:
            robot.send_action(pose)
            # On a robot with no hold of its own, DAgger's loop repeats this very dictionary while paused.
            last_action.update(pose)
        return pose

    def _leader_follows(self) -> bool:
        """Whether DAgger brings the leader to the follower at a pause. Koch and OMX leaders cannot come."""
        return self.config.smooth_handover and teleop_supports_feedback(self._ctx.hardware.teleop)

    def _announce_pause(self) -> None:
        sentences = []
        if self._events.alarmed:
            logger.warning("vla-guard paused the arm: %s", self._supervisor.guard.verdict.reason)
            sentences.append("Help needed.")
        if self._supervisor.recording.log is not None and self._supervisor.control is Control.ABORTED:
            sentences.append("The policy cannot go on, so end this attempt.")
        if not self._leader_follows() and self._marked_success is None:
            sentences.append("A correction moves the follower to the leader, so match their poses first.")
        if sentences:
            self._say(" ".join(sentences))

    def _approach_leader(self) -> Values:
        """Bring the follower slowly to a leader that could not come to it, and return that pose."""
        robot, processors = self._ctx.hardware.robot_wrapper, self._ctx.processors
        self._say("Moving the follower to the leader", wait=True)
        self._observation = robot.get_observation()
        wished = processors.teleop_action_processor(
            (self._ctx.hardware.teleop.get_action(), self._observation)
        )
        target = processors.robot_action_processor((wished, self._observation))
        start = dict(zip(self._keys, self._pose().tolist()))
        # A base stands still meanwhile.
        end = start | {key: target[key] for key in start if key.endswith(".pos") and key in target}
        follower_smooth_move_to(robot, start, end, duration_s=APPROACH_SECONDS)
        return end

    def _end_attempt(self, success: bool) -> None:
        """Keep the outcome, and bring the arms to where the next attempt begins."""
        ctx, cfg, dataset = self._ctx, self._ctx.runtime.cfg, self._ctx.data.dataset
        self._supervisor.end(success)
        if dataset.has_pending_frames():
            with self._episode_lock:
                dataset.save_episode()
            self._needs_push.set()
            self._saved_attempts += 1
            # DAgger uploads as it starts a new episode by the clock, which `setup` turned off.
            if cfg.dataset.push_to_hub and self._saved_attempts >= self.config.upload_every_n_episodes:
                self._background_push(dataset, cfg)
                self._saved_attempts = 0
        # Without a hold, DAgger's pause would pull the arm straight back to its last action.
        if cfg.return_to_initial_position and ctx.hardware.robot_wrapper.supports_hold:
            if not self.return_to_initial_position(ctx.hardware):
                raise RuntimeError("The arm did not return to its initial position.")
            if self._leader_follows():
                teleop_smooth_move_to(ctx.hardware.teleop, ctx.hardware.initial_position)
        self._say(f"Attempt {'succeeded' if success else 'failed'}. Resume for the next")

    # What follows are the places where DAgger's loop calls back.

    def _tick(self, timer: Any, *, new_cycle: bool = False) -> None:
        """Take up an outcome key: pause first, and end the attempt once the arm is paused."""
        events, success = self._events, self._marked_success
        if success is not None and events.phase is DAggerPhase.PAUSED:
            if self._supervisor.recording.log is not None:
                self._end_attempt(success)
                timer.restart()
            self._marked_success = None
        elif success is not None:
            correcting = events.phase is DAggerPhase.CORRECTING
            events.request_transition(CORRECTION if correcting else PAUSE_OR_RESUME)
        super()._tick(timer, new_cycle=new_cycle)

    def _process_observation_and_notify(self, processors: Any, obs_raw: Values) -> Values:
        self._observation = obs_raw
        return super()._process_observation_and_notify(processors, obs_raw)

    def _log_telemetry(self, obs_processed: Values, step: Any, runtime_ctx: Any) -> None:
        """The one call that sees each of the leader arm's actions."""
        super()._log_telemetry(obs_processed, step, runtime_ctx)
        if self._events.phase is not DAggerPhase.CORRECTING or self._supervisor.recording.log is None:
            return
        # With interpolation the loop runs faster than the policy, whose rate the record keeps.
        if self._correction_ticks % self._interpolator.multiplier == 0:
            self._observation = obs_processed
            self._supervisor.correct(_vector(transition_to_robot_action(step), self._keys), self._signals())
        self._correction_ticks += 1

    def _apply_transition(
        self,
        old_phase: DAggerPhase,
        new_phase: DAggerPhase,
        engine: Any,
        interpolator: Any,
        teleop: Any,
        ctx: RolloutContext,
        prev_action: Values | None,
        timer: Any = None,
    ) -> None:
        """DAgger hands over from the last action, or not at all if there is none. Give it the true pose."""
        pose = prev_action
        if old_phase is DAggerPhase.AUTONOMOUS:
            pose = self._hold_follower(prev_action)
            self._announce_pause()
        elif new_phase is DAggerPhase.CORRECTING:
            self._correction_ticks = 0
            if self.config.smooth_handover and not self._leader_follows():
                pose = self._approach_leader()
        super()._apply_transition(old_phase, new_phase, engine, interpolator, teleop, ctx, pose, timer)
        if self._events.alarmed:
            self._events.release()
        if new_phase is DAggerPhase.AUTONOMOUS and self._supervisor.recording.log is not None:
            self._supervisor.hand_back()


def _vector(values: Values, keys: list[str]) -> Array:
    return np.array([float(values[key]) for key in keys])
