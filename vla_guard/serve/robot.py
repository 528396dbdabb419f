"""One robot: its episode, its alarm, and its place on the operator's page."""

import asyncio
import json
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Signals
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import FAULT, Verdict
from vla_guard.episodes.log import EpisodeLog
from vla_guard.episodes.record import Episode
from vla_guard.guard import Guard
from vla_guard.handoff import Control, Handoff, Supervisor
from vla_guard.handoff.attendance import was_steered
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.serve.answers import Answer, AskPolicy, Caller, PassOn, Refuse, Replace, RequestError
from vla_guard.serve.pauses import Pause, PauseAwareGuard, Rhythm
from vla_guard.serve.recording import MAX_RECORDED_STEPS, from_step, new_name
from vla_guard.serve.settings import Settings

# Nothing can stop a chunk that has been sent, so one carries at most this many steps of a person's motion.
STEPS_AHEAD = 5
NO_OUTCOME = "no outcome was given"


class Robot:
    """Whoever changes it holds `turn`, which keeps its requests in order.

    Args:
        caller: Its first request's.
        guard: The server's, which is copied.
        settings: The server's.
        records: Whether to keep the steps.
        clock: Gives the time in seconds.
        on_alarm: Called with the robot and the verdict, once for each alarm.

    Attributes:
        key: Names it to the page.
        task: Its episode's instruction, or None between two episodes.
        outcome: Whether that episode succeeded, once somebody has said.
        pauses: The silences in that episode, each of which may have begun another attempt.
        answered_at: When it last got a reply.
        memory: What the policy keeps from step to step. Each episode begins with none.
        model: The policy that it last asked, if that is known.
    """

    def __init__(
        self,
        caller: Caller,
        guard: Guard,
        settings: Settings,
        records: bool,
        clock: Callable[[], float],
        on_alarm: Callable[["Robot", Verdict], None],
    ) -> None:
        self.caller = caller
        self.key = uuid.uuid4().hex[:12]
        self.turn = asyncio.Lock()
        self.task: str | None = None
        self.outcome: bool | None = None
        self.pauses: list[Pause] = []
        self.answered_at = clock()
        self.model: ModelIdentity | None = None
        self.memory: dict[str, Any] = {}
        self.board = Switchboard(caller.name or caller.address, clock=clock)
        self.board.can_steer = settings.mode == "handoff"
        self._settings, self._records, self._clock = settings, records, clock
        self._rhythm = Rhythm()
        self._fault: str | None = None
        self._stand_down = False
        self.guard = PauseAwareGuard.like(guard, lambda verdict: on_alarm(self, verdict))
        self._supervisor = Supervisor(self.guard)
        if settings.mode == "handoff":
            self._supervisor = Handoff(self.guard, self.board, settings.operator_timeout, clock=clock)

    @property
    def steps(self) -> int:
        """Of its episode, whoever chose them."""
        return 0 if self.task is None else self._supervisor.steps

    @property
    def last_action(self) -> Array | None:
        """The latest that it was sent in its episode, shape (dof,)."""
        return None if self.task is None else self._supervisor.last_action

    @property
    def is_latched(self) -> bool:
        """Whether the policy is locked out until a reset or a hand-back."""
        if self.task is None:
            return False
        return self._supervisor.control is not Control.AUTONOMOUS or self._stand_down

    @property
    def was_left_alone(self) -> bool:
        """Whether its episode runs to the end whatever the score."""
        return self._settings.mode == "log" and self._fault is None

    def is_next_episode(self, instruction: str, paused: bool) -> bool:
        """Whether a request surely begins another episode. Nothing but a reset ends one that is latched."""
        if self.task is None:
            return True
        if self.is_latched:
            return False
        return task_key(instruction) != task_key(self.task) or (paused and self.outcome is not None)

    def take_silence(self, resets: bool) -> float | None:
        """Note that a request has come. Returns the seconds since the last reply, if they were a pause."""
        silence = self._clock() - self.answered_at
        if self.task is None:
            return None
        paused = self._rhythm.is_pause(silence, self._settings.episode_gap)
        if paused and self.guard.space and self.guard.space.absolute:
            # The client may have moved the arm meanwhile, and the old target would jerk it back.
            self._supervisor.last_action = None
        return silence if (silence > self._settings.idle if resets else paused) else None

    def begin(self, instruction: str, last_action: Array | None = None) -> None:
        """Start an episode. `last_action` is the command that the arm is still under, if that is known."""
        self.task, self.outcome, self.pauses = instruction, None, []
        self.memory = {}
        self._fault, self._stand_down = None, False
        self._supervisor.on_alarm = "log" if self._settings.mode == "log" else "stop"
        log = EpisodeLog(instruction, scored=self._settings.guard is not None, left_alone=self.was_left_alone)
        self._supervisor.reset(instruction, log=log if self._records else None)
        self._supervisor.last_action = last_action
        self._show()

    def end(self) -> None:
        """End the episode, and with it any alarm. The next request begins another."""
        if self.task is not None and self.board.ending is None:
            self.board.end("stopped" if self.is_latched else "reset")
        self.board.stop_calling()
        self.task = None

    def note_pause(self, seconds: float) -> None:
        """The next step may belong to another attempt."""
        # A request that failed made no step, so the same pause can be met twice.
        if self.steps and not (self.pauses and self.pauses[-1].step == self.steps):
            self.pauses.append(Pause(self.steps, seconds))
            self.guard.note_pause()

    async def act(self, signals: Signals, ask_policy: AskPolicy, count: int) -> Answer:
        """One request's answer, with any `Replace` still in the guard's action space."""
        supervisor = self._supervisor
        if self.is_latched and self.board.can_steer:
            await asyncio.sleep(self.answered_at + self._settings.hold_period - self._clock())
        if self._stand_down:
            return self._wait_for_next_episode(count)
        self.board.motion_scale = min(1.0, STEPS_AHEAD / count)
        if supervisor.poll(None, None, **signals) is not Control.AUTONOMOUS:
            return self._answer(supervisor.decide_chunk([], count))
        steps, reply, self.model = await ask_policy()
        self._fault = next((step.fault for step in steps if step.fault), None)
        if self._fault:
            # Even where alarms are only logged, an action that cannot be trusted is not sent.
            supervisor.on_alarm = "stop"
        actions = supervisor.decide_chunk(steps)
        if supervisor.control is not Control.AUTONOMOUS:
            return self._answer(actions)
        self._show()
        return PassOn(reply, self.guard.verdict)

    def heed_page(self) -> None:
        """Follow the person's request now, and not only when the client next asks."""
        if self.task is not None and self.board.can_steer and not self._stand_down:
            self._supervisor.poll()

    def episode(self, success: bool, first_step: int | None) -> Episode:
        """The record of the episode, or of its last attempt, from `first_step` on.

        Raises:
            RequestError: If it cannot be recorded, or a pause leaves open where it began.
        """
        log = self._supervisor.log
        if log is None or not len(log) or len(log) != self.steps:
            raise RequestError(
                409, f"Only episodes of 1 to {MAX_RECORDED_STEPS} steps are recorded. POST /reset to go on."
            )
        starts = [0, *(pause.step for pause in self.pauses if pause.step < len(log))]
        if (first_step is None and len(starts) > 1) or (first_step or 0) not in starts:
            raise RequestError(409, self._ask_where_it_began(starts))
        return from_step(log.finish(new_name(), success), first_step or 0)

    def unmarked_work(self) -> Episode | None:
        """The episode as stopped, if a person steered in it and nobody gave its outcome."""
        log = self._supervisor.log
        if self.task is None or self.outcome is not None or log is None or not log.assisted:
            return None
        log.stop(NO_OUTCOME)
        episode = log.finish(new_name(), False)
        return episode if was_steered(episode) else None

    def settle(self, success: bool, *, by_client: bool) -> None:
        """Take the outcome. It clears no alarm, and a client that knows nothing of it goes no further."""
        self.outcome = success
        self._stand_down = self.is_latched or (not by_client and self._settings.mode != "log")
        self.board.end("success" if success else "failure")

    def refusal(self) -> Refuse:
        """Why a latched robot gets no action, and how to go on."""
        verdict = self.guard.verdict
        if self.outcome is not None:
            cause = f"This episode was marked a {'success' if self.outcome else 'failure'}"
        elif self.board.can_steer:
            cause = (
                f"This episode has ended ({self.board.ending})" if self.board.ending else "The arm is paused"
            )
        else:
            cause = "The guard stopped this episode"
        # Where alarms are only logged, the verdict may still give an earlier one's reason.
        reason = f"{FAULT} {self._fault}" if self._fault else verdict.reason
        if self.outcome is None and reason:
            cause += f": {reason}"
        body = {"robot": self.caller.name} if self.caller.name else {"instruction": self.task}
        return Refuse(
            f"{cause}. To go on, set the scene up again, then POST /reset with "
            f'{json.dumps(body, ensure_ascii=False)}, or press "Next episode" on the operator\'s page.',
            verdict,
        )

    def _answer(self, actions: Array | None) -> Replace | Refuse:
        self._show()
        if actions is not None:
            return Replace(actions, self.guard.verdict)
        return self.refusal()

    def _wait_for_next_episode(self, count: int) -> Replace | Refuse:
        hold = self._supervisor.situation().hold
        if hold is None or self._supervisor.control is Control.ABORTED:
            return self.refusal()
        return Replace(np.tile(hold, (count, 1)), self.guard.verdict)

    def _show(self) -> None:
        log = self._supervisor.log
        if log is not None and len(log) > MAX_RECORDED_STEPS:
            log.take_back(0)
        self.board.show(self._supervisor.situation())

    def _ask_where_it_began(self, starts: list[int]) -> str:
        if len(starts) == 1:
            return "This episode had no pause, so leave from_step out."
        seconds = next(pause.seconds for pause in self.pauses if pause.step == starts[-1])
        return (
            f"The requests paused for {seconds:.0f} s before step {starts[-1]} of {self.steps}, so this may "
            f'be more than one attempt. Nothing is lost: send the outcome again with "from_step": 0 to keep '
            f'all the steps as one episode, or "from_step": {starts[-1]} to keep those since the pause. '
            "POST /reset before each attempt, and this is never in doubt."
        )
