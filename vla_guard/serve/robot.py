"""One served robot: which episode a request belongs to, and its supervisor's answer."""

import asyncio
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Chunk, read_signals
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import Verdict
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.guard import Guard
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.serve.answers import ActionRequest, Answer, PassOn, Refuse, Replace, RequestError
from vla_guard.serve.attempts import Attempt, Attempts
from vla_guard.serve.restart import StoppedRobot
from vla_guard.serve.settings import Settings
from vla_guard.supervisor import Command, Control, Situation, Supervisor
from vla_guard.supervisor.arm import JAW_TOLERANCE
from vla_guard.supervisor.control import EARLIER_ALARM

# Nothing can stop a chunk that has been sent, so one carries at most this many steps of a person's motion.
STEPS_AHEAD = 5
# After so many attempts with no outcome and no reset, no instruction counts as new.
MAX_UNLABELLED = 1000
# A client that was silent for longer may have homed its arm. That ends no episode, but no grip is assumed.
HOMING_SECONDS = 3.0
CLIENT_CLOSED_REQUEST = 499


class Robot:
    """One served robot and its current episode. Hold `lock` while changing it.

    Args:
        name: The robot's name, or else its address.
        guard: This robot's own copy.
        settings: The server's.
        attempts: Gets each attempt as it ends.
        clock: Gives the time in seconds.

    Attributes:
        in_episode: False before its first request, and between a reset and the next request.
        last_attempt: Its latest attempt that has ended.
        trouble: What went wrong with its latest request or its connection, if anything did.
        request: The one that is being answered.
        socket: Its open websocket, if it has one.
        answered_at: When it last got a reply.
        memory: What the policy keeps from step to step. Each episode begins with none.
    """

    def __init__(
        self, name: str, guard: Guard, settings: Settings, attempts: Attempts, clock: Callable[[], float]
    ) -> None:
        self.name = name
        self.lock = asyncio.Lock()
        self.board = Switchboard(name, clock=clock)
        self.board.can_steer = settings.holds_arms
        self._retry = settings.new_retry(self.board)
        operator = self if self.board.can_steer else None
        self.supervisor = Supervisor(
            guard,
            operator,
            settings.operator_timeout,
            notify=settings.notify and self,
            remote=True,
            clock=clock,
        )
        # A callback that hangs or raises must hold up no robot.
        guard.calls_back_in_thread = True
        self.in_episode = False
        self.last_attempt: Attempt | None = None
        self.trouble: str | None = None
        self.request: ActionRequest | None = None
        self.socket: object | None = None
        self.answered_at = clock()
        self.memory: dict[str, Any] = {}
        self._settings, self._attempts, self._clock = settings, attempts, clock
        self._model: ModelIdentity | None = None
        self._latest_task = ""
        # For each instruction since the last reset, its attempt, or None for the one under way.
        self._earlier: dict[str, Attempt | None] = {}
        self._may_be_two_arms = False
        self._show()

    @property
    def verdict(self) -> Verdict:
        return self.supervisor.guard.verdict

    @property
    def is_latched(self) -> bool:
        """Whether the policy is locked out until a reset or a hand-back."""
        return self.in_episode and self.supervisor.control is not Control.AUTONOMOUS

    @property
    def is_stopped(self) -> bool:
        """Whether it gets no action at all until a reset."""
        return self.in_episode and self.supervisor.control is Control.ABORTED

    @property
    def has_open_attempt(self) -> bool:
        """Whether an attempt is under way. After its end, the episode lasts until a reset."""
        return self.in_episode and self.supervisor.recording.log is not None

    @property
    def awaits_label(self) -> bool:
        """Whether a stop has ended this episode's attempt, and nobody has given its outcome."""
        attempt = self.last_attempt if self.is_stopped and not self.has_open_attempt else None
        return attempt is not None and attempt.episode.success is None

    @property
    def is_recording(self) -> bool:
        """Whether its steps are going to a run's folder."""
        return self.has_open_attempt and self._attempts.folder is not None

    def poll(self, situation: Situation) -> Command | None:
        """As its supervisor's operator. After `stand_by`, the arm waits with no time limit."""
        return Command() if self.board.is_over else (self._retry or self.board).poll(situation)

    def ends_pause(self, situation: Situation) -> bool:
        """As its supervisor's operator: whether a retry sees to this pause."""
        return self._retry is not None and self._retry.ends_pause(situation)

    def send(self, reason: str, *, task: str | None = None, image: object = None) -> None:
        """As its supervisor's messenger. The request's picture is decoded only in the notifier's thread."""
        assert self._settings.notify is not None
        self._settings.notify.send(reason, task=task, image=self.board.picture, robot=self.name)

    def find_episode(self, instruction: str) -> None:
        """Begin another episode if this request surely does. When in doubt, the episode goes on."""
        key, gap = task_key(instruction), self._settings.episode_gap or math.inf
        silence = self._clock() - self.answered_at
        is_other_task = key != self._latest_task
        if self.in_episode and not self.is_latched:
            if silence > gap:
                self.end_episode()
            elif is_other_task and self._is_new(key):
                self._leave_episode()
            elif is_other_task:
                self._begin_attempt_under_same_score(instruction)
        if not self.in_episode:
            self._begin(instruction)
        elif is_other_task or silence > min(gap, HOMING_SECONDS):
            self.doubt_arm()
        if self.has_open_attempt:
            self._earlier[key] = None
        self._latest_task = key

    async def act(self, request: ActionRequest) -> Answer:
        """Answer one request of the current episode."""
        supervisor, settings = self.supervisor, self._settings
        signals = read_signals(request.signals)
        self.board.picture = request.picture
        if self.is_latched and self.board.can_steer:
            await asyncio.sleep(self.answered_at + settings.hold_period - self._clock())
        self.board.motion_scale = min(1.0, STEPS_AHEAD / request.chunk_steps)
        if settings.frames and self.is_recording and (picture := request.picture()) is not None:
            supervisor.recording.observe({}, await asyncio.to_thread(to_jpeg, picture))
        chunk = reply = None
        if supervisor.poll(None, None, **signals) is Control.AUTONOMOUS:
            chunk, reply, self._model = await request.ask_policy()
            # The policy took its time, in which a person may have paused the arm.
            supervisor.consult()
        if await request.client_has_left():
            raise RequestError(CLIENT_CLOSED_REQUEST, "The client did not wait for its reply.")
        if supervisor.control in (Control.HUMAN, Control.RETRYING) and not self.has_open_attempt:
            # The attempt was ended as finished, and a correction is never thrown away.
            supervisor.begin_record(request.instruction, left_alone=False)
        actions = supervisor.decide(chunk, request.chunk_steps)
        self._show()
        if actions is None:
            return self._refusal()
        if chunk is None or supervisor.control is not Control.AUTONOMOUS:
            return Replace(actions, self.verdict)
        if supervisor.arm and not self._leaves_arm_under_last_action(chunk):
            supervisor.arm.command = None
        return PassOn(reply, self.verdict)

    def heed_page(self) -> None:
        """Follow the person's request now, and not only when the client next asks."""
        if self.in_episode:
            self.supervisor.consult()
            self._show()

    def doubt_arm(self) -> None:
        """The client may have homed the arm, or been started again."""
        self.supervisor.doubt_arm()

    def suspect_second_arm(self) -> None:
        """Two clients have asked as this robot at once, so no hold is sure to be for the right one."""
        self._may_be_two_arms = True
        if self.supervisor.arm:
            self.supervisor.arm.command = None

    def end_attempt(self, success: bool | None) -> Attempt | None:
        """End the attempt under way, unless nothing has happened in it. This clears no alarm."""
        if not (self.in_episode and self.supervisor.recording.has_steps):
            return None
        episode = self.supervisor.end(success)
        attempt = self.last_attempt = self._attempts.add(self.name, episode, self.board.picture, self._model)
        self._earlier[episode.key] = attempt
        return attempt

    def stand_by(self) -> None:
        """After an attempt's end, keep the policy from a client that knows nothing of it."""
        if self._settings.mode != "log":
            self.board.end()
            self.supervisor.pause()
            self.doubt_arm()
            self._show()

    def end_episode(self) -> None:
        """A deliberate end, which clears any alarm. The next request begins another episode."""
        self._leave_episode()
        self._earlier.clear()
        self._may_be_two_arms = False

    def stopped(self) -> StoppedRobot | None:
        """What a restarted server must know of this robot, if its policy is locked out."""
        if not self.is_latched:
            return None
        task, verdict = self.supervisor.guard.task or "", self.verdict
        return StoppedRobot(task=task, kind=verdict.kind, reason=verdict.reason)

    def restore(self, stopped: StoppedRobot) -> None:
        """Lock the policy out, as it was before the server's restart."""
        self._begin(stopped.task)
        if stopped.kind:
            alarm = {"score": math.inf, "alarm": True, "kind": stopped.kind, "reason": stopped.reason}
            self.supervisor.guard.verdict = self.verdict._replace(**alarm)  # type: ignore[arg-type]
        self.supervisor.abort(EARLIER_ALARM)
        self._show()

    def _show(self) -> None:
        (self._retry or self.board).show(self.supervisor.situation())

    def _is_new(self, key: str) -> bool:
        """An instruction that comes back may be the same attempt, unless that one was given its outcome.

        If it reset the score, a client that alternates between two would never be judged for long.
        """
        if key not in self._earlier:
            return len(self._earlier) < MAX_UNLABELLED
        attempt = self._earlier[key]
        return attempt is not None and attempt.episode.success is not None

    def _begin(self, instruction: str) -> None:
        self.supervisor.begin_record(instruction, left_alone=self._settings.mode == "log")
        self.supervisor.reset(instruction)
        self.in_episode, self.memory = True, {}
        self._show()

    def _begin_attempt_under_same_score(self, instruction: str) -> None:
        """A record never mixes two instructions, even where the guard must go on."""
        self.end_attempt(None)
        self.supervisor.begin_record(instruction, left_alone=self._settings.mode == "log")
        self.supervisor.guard.task = instruction

    def _leave_episode(self) -> None:
        self.end_attempt(None)
        self.board.end()
        self.in_episode = False

    def _leaves_arm_under_last_action(self, chunk: Chunk) -> bool:
        """Whether the arm will be under this chunk's last executed action when the next reply arrives."""
        actions = np.array([*(step.action for step in chunk.steps), *chunk.tail])
        space = self.supervisor.guard.scored_space(actions.shape[1])
        if self._may_be_two_arms:
            return False
        if self._settings.client_waits or len(actions) == 1:
            return True
        # The client may be anywhere in the chunk by then, which matters unless all of it holds alike.
        grips = space.standardise(actions)[:, space.latching_axes]
        return not space.target_axes and bool((np.ptp(grips, axis=0) <= JAW_TOLERANCE).all())

    def _refusal(self) -> Refuse:
        """Why a latched robot gets no action, and how to go on."""
        verdict, ending = self.verdict, self.supervisor.ending
        cause = (
            f"The guard stopped this episode: {verdict.reason}" if verdict.alarm else "This episode has ended"
        )
        if ending:
            cause += f" ({ending})"
        body = json.dumps({"robot": self.name}, ensure_ascii=False)
        return Refuse(
            f"{cause}. To go on, set the scene up again, then POST /reset with {body}, "
            'or press "Next episode" on the operator\'s page.',
            verdict,
        )
