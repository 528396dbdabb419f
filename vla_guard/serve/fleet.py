"""A server's robots, as the operator's page sees and commands them."""

from contextlib import suppress
from typing import Any

from vla_guard.handoff.switchboard import Switchboard
from vla_guard.serve.answers import RequestError
from vla_guard.serve.robots import Robots


class ServedFleet:
    """A `Fleet`."""

    def __init__(self, robots: Robots) -> None:
        self._robots = robots

    def boards(self) -> dict[str, Switchboard]:
        return {name: robot.board for name, robot in self._robots.by_name.items()}

    def describe(self, key: str | None) -> dict[str, Any]:
        attempts = self._robots.attempts
        about: dict[str, Any] = {"served": True, "records": attempts.folder is not None}
        about["notice"] = attempts.problem or attempts.drift.notice
        robot = self._robots.by_name.get(key or "")
        if robot is None:
            return about
        if robot.board.seconds_left == 0:
            # A client that has fallen silent never comes to find that the time is up.
            self._robots.heed_page(robot)
        return about | {
            "running": robot.in_episode,
            "marked": not robot.has_open_attempt,
            "waits_for_next": robot.is_latched,
        }

    async def attend(self, key: str, page: object, message: dict[str, Any]) -> None:
        robot = self._robots.by_name.get(key)
        if robot is None:
            return
        self._robots.heed_page(robot)
        if robot.board.owner not in (None, page):
            return
        # What cannot be saved shows as the page's notice.
        with suppress(RequestError):
            if "next" in message:
                await self._robots.next_episode(robot)
            elif "success" in message:
                await self._robots.end_attempt(robot, message["success"] is True)
