"""`lerobot-rollout --strategy.type=vla_guard`: LeRobot's DAgger strategy, with a guard to press its pause.

The control loop, the leader arm's handover and the data set of corrections are LeRobot's own. Importing
this module registers the strategy, and needs LeRobot 0.7.
"""

import logging
import math
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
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
from vla_guard.episodes.lerobot.state import StateLayout
from vla_guard.guard import Guard
from vla_guard.integrations.leader_arm import Attempts, space_for_robot

logger = logging.getLogger(__name__)

# One key both pauses and resumes. A press this soon after an alarm's handover was meant to pause.
REACTION_SECONDS = 1.0
PAUSE_OR_RESUME, CORRECTION = "pause_resume", "correction"


@RolloutStrategyConfig.register_subclass("vla_guard")
@dataclass
class GuardedDAggerConfig(DAggerStrategyConfig):
    """DAgger, paused by a vla-guard guard before the action that alarms."""

    # A file from `vla-guard calibrate`. Without one, attempts are only recorded.
    guard: str | None = None
    # A folder for the attempts and their outcomes, which `vla-guard calibrate` reads.
    record: str | None = None
    # An action space file, for a robot whose gripper is not known and a run with no guard.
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

    def load_guard(self) -> Guard | None:
        if not self.guard:
            return None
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

    def pause(self) -> None:
        """Pause the policy until `release`."""
        self.resumable_from = math.inf
        super().request_transition(PAUSE_OR_RESUME)

    def release(self) -> None:
        self.resumable_from = time.monotonic() + REACTION_SECONDS


class GuardedDAgger(DAggerStrategy):
    """LeRobot finds this class by its config's name."""

    config: GuardedDAggerConfig

    def __init__(self, config: GuardedDAggerConfig) -> None:
        super().__init__(config)
        self._events = GuardedEvents()
        self._attempts: Attempts | None = None
        # What a person said of the attempt, until the control loop takes it up.
        self._success: bool | None = None
        self._alarmed = False
        self._homed_to: dict[str, float] | None = None
        self._correction_ticks = 0

    def setup(self, ctx: RolloutContext) -> None:
        self._ctx = ctx
        cfg, robot = ctx.runtime.cfg, ctx.hardware.robot_wrapper
        self._keys = ctx.data.ordered_action_keys
        self._enable_hold()
        self._observation = robot.get_observation()
        self._state_keys = ctx.data.dataset_features["observation.state"]["names"]
        first_state = _vector(ctx.processors.robot_observation_processor(self._observation), self._state_keys)
        self._layout = StateLayout.find(self._state_keys, first_state[np.newaxis])

        guard = self.config.load_guard()
        given = as_space(self.config.space) or (guard.space if guard else None)
        space = space_for_robot(self._keys, self._pose(), robot.robot_type, given)
        record = Path(self.config.record) if self.config.record else None
        self._attempts = Attempts(guard, space, cfg.dataset.single_task, record, cfg.fps)

        super().setup(ctx)
        self._interpolator = GatedInterpolator(cfg.interpolation_multiplier, self._admit)
        # A recorded episode ends with its attempt, and not when its video has grown large.
        self._episode_duration_s = math.inf
        self._listen()

    def teardown(self, ctx: RolloutContext) -> None:
        try:
            if self._attempts:
                if self._success is not None:
                    self._attempts.end(self._success)
                self._attempts.close()
        finally:
            super().teardown(ctx)

    @property
    def attempts(self) -> Attempts:
        assert self._attempts, "setup() comes first"
        return self._attempts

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
            self._success = key == self.config.success_key
        elif key == "esc":
            events.stop_recording.set()
        elif key == keys.upload:
            events.upload_requested.set()
        elif key in (keys.pause_resume, keys.correction):
            events.request_transition(PAUSE_OR_RESUME if key == keys.pause_resume else CORRECTION)

    def _admit(self, action: Array) -> bool:
        if self.attempts.admit(action, self._pose()):
            return True
        self._alarmed = True
        self._events.pause()
        return False

    def _pose(self) -> Array:
        """The action that keeps the arm where it was last measured, shape (dof,)."""
        return _vector(self._standing_at(self._observation), self._keys)

    def _standing_at(self, positions: dict[str, Any]) -> dict[str, float]:
        return {key: float(positions[key]) if key.endswith(".pos") else 0.0 for key in self._keys}

    def _observe(self, processed: dict[str, Any]) -> None:
        self.attempts.observe(self._layout.signals(_vector(processed, self._state_keys)))

    def _end_attempt(self, success: bool, timer: Any) -> None:
        """Keep the outcome, and bring both arms to where the next attempt begins."""
        ctx, dataset = self._ctx, self._ctx.data.dataset
        self.attempts.end(success)
        if dataset.has_pending_frames():
            with self._episode_lock:
                dataset.save_episode()
            self._needs_push.set()
        # Without a hold, DAgger's pause would pull the arm straight back to its last action.
        if ctx.runtime.cfg.return_to_initial_position and ctx.hardware.robot_wrapper.supports_hold:
            if not self.return_to_initial_position(ctx.hardware):
                raise RuntimeError("The arm did not return to its initial position.")
            self._homed_to = ctx.hardware.initial_position
            pause = (DAggerPhase.AUTONOMOUS, DAggerPhase.PAUSED)
            self._apply_transition(*pause, self._engine, self._interpolator, ctx.hardware.teleop, ctx, None)
        timer.restart()
        log_say(f"Attempt {'succeeded' if success else 'failed'}. Resume for the next", self._play_sounds)

    @property
    def _play_sounds(self) -> bool:
        return self._ctx.runtime.cfg.play_sounds

    # What follows are the places where DAgger's loop calls back.

    def _tick(self, timer: Any, *, new_cycle: bool = False) -> None:
        events, success = self._events, self._success
        if success is not None and events.phase is DAggerPhase.PAUSED:
            if self.attempts.under_way:
                self._end_attempt(success, timer)
            self._success = None
        elif success is not None:
            correcting = events.phase is DAggerPhase.CORRECTING
            events.request_transition(CORRECTION if correcting else PAUSE_OR_RESUME)
        super()._tick(timer, new_cycle=new_cycle)

    def _process_observation_and_notify(self, processors: Any, obs_raw: dict[str, Any]) -> dict[str, Any]:
        self._observation = obs_raw
        processed = super()._process_observation_and_notify(processors, obs_raw)
        self._observe(processed)
        return processed

    def _log_telemetry(self, obs_processed: dict[str, Any], step: Any, runtime_ctx: Any) -> None:
        """The one call that sees each of the leader arm's actions."""
        super()._log_telemetry(obs_processed, step, runtime_ctx)
        if self._events.phase is not DAggerPhase.CORRECTING:
            return
        # With interpolation the loop runs faster than the policy, whose rate the record keeps.
        if self._correction_ticks % self._interpolator.multiplier == 0:
            self._observe(obs_processed)
            self.attempts.correct(_vector(transition_to_robot_action(step), self._keys))
        self._correction_ticks += 1

    def _apply_transition(
        self,
        old_phase: DAggerPhase,
        new_phase: DAggerPhase,
        engine: Any,
        interpolator: Any,
        teleop: Any,
        ctx: RolloutContext,
        prev_action: dict[str, float] | None,
        timer: Any = None,
    ) -> None:
        if self._alarmed:
            logger.warning("vla-guard paused the arm: %s", self.attempts.guard.verdict.reason)
            log_say("Help needed", self._play_sounds)
        # With no action sent yet, DAgger would skip the handover, and the follower would jump to the leader.
        pose = self._standing_at(self._homed_to or prev_action or self._observation)
        super()._apply_transition(old_phase, new_phase, engine, interpolator, teleop, ctx, pose, timer)
        if self._alarmed:
            self._alarmed = False
            self._events.release()
        if new_phase is not DAggerPhase.PAUSED:
            self._homed_to = None
            self._correction_ticks = 0
        if new_phase is DAggerPhase.AUTONOMOUS:
            self.attempts.hand_back()


def _vector(values: dict[str, Any], keys: list[str]) -> Array:
    return np.array([float(values[key]) for key in keys])
