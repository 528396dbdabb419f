"""A server's robots, whatever protocol they speak. Nothing here needs torch."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from vla_guard.core.actions import Array
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import read_signals
from vla_guard.core.tasks import task_key
from vla_guard.core.verdict import FAULT, Verdict
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.evaluation.drift import DriftCheck
from vla_guard.handoff.switchboard import Picture, Switchboard
from vla_guard.serve.answers import Answer, AskPolicy, Caller, Refuse, Replace, RequestError
from vla_guard.serve.neighbours import Neighbours
from vla_guard.serve.recording import EpisodeWriter
from vla_guard.serve.robot import Robot
from vla_guard.serve.settings import Settings

MAX_ROBOTS = 1024


class Robots:
    """Each robot's episode, alarm and record. Use it from one event loop.

    A wire calls `act`, `reset` and `outcome`. To the operator's page it is a `Fleet`.

    Args:
        settings: The guard, and what an alarm does.
        record: Gets each episode whose outcome is given, or in which a person steered.
        say: Gets a line for the terminal at each alarm, and when the alarms no longer fit the calibration.
        clock: Gives the time in seconds.

    Attributes:
        guard: What each robot's is copied from. The policy's steps must be in its `space`.
        drift: Compares the alarms with the calibration.
    """

    def __init__(
        self,
        settings: Settings,
        record: RunFolder | None = None,
        say: Callable[[str], object] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self.guard = settings.common_guard()
        self.drift = DriftCheck(settings.guard)
        if record and self.guard.space:
            record.set_space(self.guard.space)
        self._writer = EpisodeWriter(record, settings.guard) if record else None
        self._say, self._clock = say, clock
        self._robots: dict[str, Robot] = {}
        self._named: dict[str, Robot] = {}
        self._unnamed: dict[str, Neighbours] = defaultdict(Neighbours)
        self._problems: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._robots)

    async def act(
        self,
        caller: Caller,
        instruction: str,
        image: Picture,
        signals: Mapping[str, Any],
        ask_policy: AskPolicy,
        *,
        count: int = 1,
        client_space: ActionSpace | None = None,
    ) -> Answer:
        """Answer one request for an action.

        Args:
            image: Only for the page. A function is called, in another thread, only if a page is watching.
            signals: What the robot measured, by name.
            ask_policy: Called only when the policy has control. If it raises, no step happened.
            count: How many actions the client executes for each reply.
            client_space: What the client takes actions to mean, if not what the guard does.

        Raises:
            InputError: If the signals or the policy's steps have the wrong shape.
            RequestError: If there is no room for one more robot.
        """
        measured = read_signals(signals)
        robot = self._robot_for(caller, instruction)
        async with robot.turn:
            if refusal := self._refusal_beside(robot):
                return refusal
            try:
                await self._find_episode(robot, caller, instruction)
                robot.board.picture = image
                answer = await robot.act(measured, ask_policy, count)
            finally:
                robot.answered_at = self._clock()
        if isinstance(answer, Replace) and client_space and self.guard.space:
            answer = answer._replace(actions=client_space.convert(answer.actions, self.guard.space))
        # The policy took its time, in which the same arm may have alarmed under another instruction.
        return self._refusal_beside(robot) or answer

    def memory(self, caller: Caller, instruction: str) -> dict[str, Any]:
        """Where `ask_policy` may keep things until the robot's episode ends, such as its last chunk."""
        robot = self._find(caller, instruction)
        return robot.memory if robot else {}

    async def reset(self, caller: Caller, instruction: str | None = None) -> bool:
        """End the robot's episode, and with it any alarm. Returns whether it had one."""
        robot = self._find(caller, instruction)
        if robot is None:
            return False
        async with robot.turn:
            had_episode = robot.task is not None
            await self._end(robot)
        return had_episode

    async def outcome(
        self, caller: Caller, success: bool, instruction: str | None = None, first_step: int | None = None
    ) -> Episode:
        """Record the robot's episode, and end it unless an alarm stands.

        Args:
            first_step: Where the attempt began, which must be given if the requests paused.

        Raises:
            RequestError: If nothing was recorded, saying why.
        """
        if self._writer is None:
            raise RequestError(409, "Outcomes are kept only when the server is started with --record DIR.")
        robot = self._find(caller, instruction)
        if robot is None:
            raise RequestError(404, "This robot has no episode. One begins with its next action.")
        async with robot.turn:
            episode = await self._settle(robot, success, first_step, by_client=True)
            if not robot.is_latched:
                await self._end(robot)
        assert episode is not None
        return episode

    async def close(self) -> None:
        """Keep what people have steered, as the server stops."""
        for robot in list(self._robots.values()):
            await self._end(robot)

    def boards(self) -> dict[str, Switchboard]:
        return {key: robot.board for key, robot in self._robots.items() if self._is_listed(robot)}

    def describe(self, key: str | None) -> dict[str, Any]:
        about: dict[str, Any] = {"served": True, "records": self._writer is not None}
        about["notice"] = self._problems.get(key or "") or self.drift.notice
        robot = self._robots.get(key or "")
        if robot is None:
            return about
        if robot.board.seconds_left == 0 and not robot.turn.locked():
            # A client that has fallen silent never comes to find that the time is up.
            robot.heed_page()
        return about | {
            "running": robot.task is not None,
            "marked": robot.outcome is not None,
            "waits_for_next": robot.is_latched,
            "pause": robot.pauses[-1]._asdict() if robot.pauses and self._writer else None,
        }

    async def attend(self, key: str, page: object, message: dict[str, Any]) -> None:
        robot = self._robots.get(key)
        if robot is None:
            return
        number = robot.board.number
        async with robot.turn:
            robot.heed_page()
            if robot.board.number != number or robot.board.owner not in (None, page):
                return
            try:
                if "next" in message:
                    await self._end(robot)
                elif "success" in message:
                    success = message["success"] is True
                    first_step = message["from_step"] if type(message.get("from_step")) is int else None
                    await self._settle(robot, success, first_step, by_client=False)
            except RequestError as error:
                self._problems[key] = str(error)
            except OSError as error:
                self._problems[key] = f"The episode is not saved: {error}. Mend that, then press again."

    def _robot_for(self, caller: Caller, instruction: str) -> Robot:
        if caller.name:
            if caller.name not in self._named:
                self._named[caller.name] = self._add(caller)
            return self._named[caller.name]
        key = task_key(instruction)
        robot = self._find(caller, instruction)
        if robot is None:
            robot = self._add(caller)
            self._unnamed[caller.address].robots[key] = robot
        self._unnamed[caller.address].arrive(robot, self._clock())
        return robot

    def _find(self, caller: Caller, instruction: str | None) -> Robot | None:
        if caller.name:
            return self._named.get(caller.name)
        neighbours = self._unnamed.get(caller.address)
        if neighbours is None:
            return None
        if instruction is not None:
            return neighbours.robots.get(task_key(instruction))
        return neighbours.current(self._clock(), self.settings.episode_gap)

    def _add(self, caller: Caller) -> Robot:
        if len(self) >= MAX_ROBOTS:
            self._make_room()
        records = self._writer is not None
        robot = Robot(caller, self.guard, self.settings, records, self._clock, self._announce)
        self._robots[robot.key] = robot
        return robot

    def _make_room(self) -> None:
        """Forget the robot that has been silent longest. An alarm is never forgotten."""
        free = [robot for robot in self._robots.values() if not robot.turn.locked()]
        spare = [robot for robot in free if robot.task is None or not self._is_listed(robot)]
        if not spare:
            raise RequestError(
                429, f"{MAX_ROBOTS} robots are active, which is the limit. POST /reset for one."
            )
        robot = min(spare, key=lambda robot: robot.answered_at)
        del self._robots[robot.key]
        self._problems.pop(robot.key, None)
        if robot.caller.name:
            del self._named[robot.caller.name]
            return
        neighbours = self._unnamed[robot.caller.address]
        neighbours.forget(robot)
        if not neighbours.robots:
            del self._unnamed[robot.caller.address]

    def _is_listed(self, robot: Robot) -> bool:
        if robot.is_latched:
            return True
        return self._clock() - robot.answered_at <= self.settings.idle and not self._is_set_aside(robot)

    def _is_set_aside(self, robot: Robot) -> bool:
        return not robot.caller.name and robot in self._unnamed[robot.caller.address].set_aside

    def _refusal_beside(self, robot: Robot) -> Refuse | None:
        if robot.caller.name or robot.is_latched:
            return None
        latched = self._unnamed[robot.caller.address].latched_beside(robot)
        if latched is None:
            return None
        message, verdict = latched.refusal()
        return Refuse(
            f"{message} A new instruction clears nothing. If this is another robot, add ?robot=NAME to "
            "its URL.",
            verdict,
        )

    async def _find_episode(self, robot: Robot, caller: Caller, instruction: str) -> None:
        """Begin the next episode if this request surely does, and note a pause if it only may."""
        pause = robot.take_silence(caller.resets)
        if self._is_set_aside(robot):
            self._unnamed[caller.address].set_aside.discard(robot)
            pause = self._clock() - robot.answered_at
        if robot.is_next_episode(instruction, pause is not None):
            # After a pause a target may be out of date, but a grip stands until it is changed.
            is_stale = pause is not None and self.guard.space is not None and self.guard.space.absolute
            last_action = None if is_stale else self._standing_command(robot)
            await self._end(robot)
            robot.begin(instruction, last_action)
        elif pause is not None:
            robot.note_pause(pause)

    def _standing_command(self, robot: Robot) -> Array | None:
        """What the arm was last sent under its previous instruction, so that a pause now drops nothing."""
        if robot.caller.name or robot.task is not None:
            return robot.last_action
        space = self.guard.space
        # A neighbour may be another arm after all, which its target would move.
        if space is None or space.absolute:
            return None
        previous = self._unnamed[robot.caller.address].just_before(robot, self._clock())
        return previous.last_action if previous else None

    async def _settle(
        self, robot: Robot, success: bool, first_step: int | None, *, by_client: bool
    ) -> Episode | None:
        if robot.task is None or robot.outcome is not None:
            raise RequestError(404, "This robot has no episode that still lacks an outcome.")
        episode = None
        if self._writer:
            episode = robot.episode(success, first_step)
            await self._writer.write(episode, robot.model)
        self._count(robot, success)
        self._problems.pop(robot.key, None)
        robot.settle(success, by_client=by_client)
        return episode

    async def _end(self, robot: Robot) -> None:
        work = robot.unmarked_work()
        if work and self._writer:
            await self._writer.write(work, robot.model)
        if robot.outcome is None:
            self._count(robot, None)
        self._problems.pop(robot.key, None)
        robot.end()

    def _count(self, robot: Robot, success: bool | None) -> None:
        """Give the drift check an episode that surely was one attempt."""
        alarm = robot.guard.first_alarm
        if robot.task is None or not robot.steps or robot.pauses or (alarm or "").startswith(FAULT):
            return
        own_success = success if robot.was_left_alone else None
        notice = self.drift.add(robot.task, alarm is not None, own_success, robot.guard.largest_motion)
        if notice:
            self._in_background(self._say, notice)

    def _announce(self, robot: Robot, verdict: Verdict) -> None:
        self._in_background(self._say, f"Alarm: {robot.board.name}, at step {verdict.step}: {verdict.reason}")
        self._in_background(self.guard.on_alarm, verdict)

    @staticmethod
    def _in_background(callback: Callable[[Any], object] | None, argument: object) -> None:
        """In a thread of its own, so that a callback that hangs or raises holds up no robot."""
        if callback:
            threading.Thread(target=callback, args=(argument,), daemon=True).start()
