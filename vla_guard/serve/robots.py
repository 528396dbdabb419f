"""A server's robots, whatever protocol they speak. Nothing here needs torch."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from vla_guard.core.errors import VlaGuardError
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.serve.answers import ActionRequest, Answer, Caller, PolicyError, RequestError
from vla_guard.serve.attempts import Attempts
from vla_guard.serve.restart import StateFile
from vla_guard.serve.robot import Robot
from vla_guard.serve.settings import Settings

MAX_ROBOTS = 1024
# Seconds that a new websocket waits for the same robot's old one to finish closing.
RECONNECT_GRACE = 1.0
_NAME_IT = "If it is another robot, name it: with ?robot=NAME, the key robot=NAME, or a --robot-port."


class Robots:
    """The registry of a server's robots. Use it from one event loop.

    Args:
        settings: The guard, and what an alarm does.
        record: Gets every attempt as it ends.
        say: Gets a line for the terminal at each alarm, and at whatever else a person should know.
        state_file: Keeps the alarms across a restart.
        clock: Gives the time in seconds.

    Attributes:
        guard: What each robot's is copied from. The policy's steps must be in its `space`.
        by_name: Each robot, under its name or else its address, in the order of their first requests.
        attempts: Those that have ended.
    """

    def __init__(
        self,
        settings: Settings,
        record: RunFolder | None = None,
        say: Callable[[str], object] | None = None,
        state_file: StateFile | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self.guard = settings.common_guard()
        if record:
            record.set_guard(settings.guard)
            if self.guard.space:
                record.set_space(self.guard.space)
        self.state_file = state_file or StateFile()
        self.by_name: dict[str, Robot] = {}
        self.attempts = Attempts(record, settings.guard, self.say)
        self._say, self._clock = say, clock
        self._terminal = ThreadPoolExecutor(1)
        for name, stopped in self.state_file.state.stopped.items():
            self.robot(name).restore(stopped)

    def say(self, line: str) -> None:
        """Print from another thread, so that a blocked terminal holds up no robot."""
        if self._say:
            self._terminal.submit(self._say, line)

    def robot(self, name: str) -> Robot:
        """The robot with this name or address, which is added if it is new."""
        if name not in self.by_name:
            if len(self.by_name) >= MAX_ROBOTS:
                self._make_room()
            guard = self.guard.copy(self.guard.on_alarm)
            self.by_name[name] = Robot(name, guard, self.settings, self.attempts, self._clock)
        return self.by_name[name]

    async def act(self, request: ActionRequest) -> Answer:
        """Answer one request for an action.

        Raises:
            InputError: If the signals or the policy's actions have the wrong shape.
            RequestError: If the request cannot be told from another robot's, or there is no room for it.
        """
        robot = self.robot(request.caller.robot)
        if robot.request and not await robot.request.client_has_left():
            robot.suspect_second_arm()
            if request.caller.name is None:
                raise RequestError(409, f"Another request from {robot.name} is being answered. {_NAME_IT}")
        async with robot.lock:
            robot.request = request
            try:
                return await self._act(robot, request)
            except Exception as error:
                is_ours = isinstance(error, VlaGuardError | PolicyError)
                robot.trouble = str(error) if is_ours else f"The request failed: {type(error).__name__}."
                raise
            finally:
                robot.request, robot.answered_at = None, self._clock()
                self._remember(robot)

    @asynccontextmanager
    async def connected(self, caller: Caller, socket: object) -> AsyncIterator[Robot]:
        """The robot, for as long as its websocket is open. A named robot's new socket replaces its old one.

        Raises:
            RequestError: If another unnamed socket from this address is open.
        """
        robot = self.robot(caller.robot)
        give_up_at = time.monotonic() + RECONNECT_GRACE
        while robot.socket is not None and caller.name is None:
            if time.monotonic() > give_up_at:
                raise RequestError(409, f"Another client at {robot.name} is connected. {_NAME_IT}")
            await asyncio.sleep(0.02)
        robot.socket, robot.trouble = socket, None
        robot.doubt_arm()
        try:
            yield robot
        finally:
            if robot.socket is socket:
                robot.socket = None
                robot.trouble = robot.trouble or "Its client has disconnected."

    async def next_episode(self, robot: Robot) -> bool:
        """End the robot's episode, and with it any alarm. Returns whether it had one."""
        async with robot.lock:
            had_episode = robot.in_episode
            robot.end_episode()
            self._remember(robot)
        await self._save_or_keep()
        return had_episode

    async def end_attempt(self, robot: Robot, success: bool | None) -> None:
        """A person ends the attempt under way. The robot then waits for `next_episode`."""
        async with robot.lock:
            attempt = robot.last_attempt if robot.awaits_label else robot.end_attempt(success)
            if attempt is None:
                return
            robot.stand_by()
            self._remember(robot)
        await self.attempts.label(attempt, success)

    async def mark(self, name: str, success: bool | None) -> Episode:
        """Label the recent attempt whose episode has this name, or correct its label."""
        attempt = self.attempts.recent.get(name)
        if attempt is None:
            raise RequestError(404, f"{name} is no recent attempt. Label it in its folder, with --outcomes.")
        await self.attempts.label(attempt, success)
        return attempt.episode

    async def outcome(self, caller: Caller, success: bool) -> Episode:
        """A client gives its latest attempt's outcome. That ends the episode, unless an alarm stands."""
        if self.attempts.folder is None:
            raise RequestError(409, "Outcomes are kept only when the server is started with --record DIR.")
        nothing_to_label = RequestError(
            404, f"The robot {caller.robot} has no attempt that lacks an outcome."
        )
        robot = self.by_name.get(caller.robot)
        if robot is None:
            raise nothing_to_label
        async with robot.lock:
            attempt = robot.end_attempt(success) if robot.has_open_attempt else robot.last_attempt
            if attempt is None or (attempt.is_saved and attempt.episode.success is not None):
                raise nothing_to_label
            if robot.is_latched:
                robot.stand_by()
            else:
                robot.end_episode()
        await self.attempts.label(attempt, success)
        return attempt.episode

    def heed_page(self, robot: Robot) -> None:
        """Follow the person's latest request for this robot."""
        robot.heed_page()
        self._remember(robot)

    async def close(self) -> None:
        """Save the attempts that are under way, as the server stops. Alarms stay for the next start."""
        for robot in self.by_name.values():
            robot.end_attempt(None)
        await self._save_or_keep()

    async def _act(self, robot: Robot, request: ActionRequest) -> Answer:
        earlier_attempt = robot.last_attempt
        robot.find_episode(request.instruction)
        if robot.last_attempt is not earlier_attempt:
            await self._save_or_keep()
        before = robot.verdict
        answer = await robot.act(request)
        robot.trouble = None
        verdict = answer.verdict
        if verdict.alarm and not before.alarm:
            self.say(f"Alarm: {robot.name}, at step {verdict.step}: {verdict.reason}")
        elif verdict.finished and not (before.finished or verdict.alarm) and robot.has_open_attempt:
            if self.settings.end_when_finished and robot.end_attempt(None):
                await self._save_or_keep()
            self.say(f"Finished: {robot.name}, at step {verdict.step}. Mark the attempt on the page.")
        if robot.is_stopped and robot.end_attempt(None):
            await self._save_or_keep()
        return answer

    async def _save_or_keep(self) -> None:
        """A full disk stops no robot. The terminal and the page say what is not saved yet."""
        with suppress(RequestError):
            await self.attempts.save()

    def _remember(self, robot: Robot) -> None:
        try:
            self.state_file.set_stopped(robot.name, robot.stopped())
        except OSError as error:
            robot.trouble = f"A restart would not know whether this robot is stopped: {error}."

    def _make_room(self) -> None:
        """Forget the longest silent of the robots that are between two episodes."""
        idle = [robot for robot in self.by_name.values() if not (robot.in_episode or robot.socket)]
        idle = [robot for robot in idle if not robot.lock.locked()]
        if not idle:
            raise RequestError(
                429, f"{MAX_ROBOTS} robots are active, which is the limit. POST /reset for one."
            )
        del self.by_name[min(idle, key=lambda robot: robot.answered_at).name]
