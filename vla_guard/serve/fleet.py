"""A server's robots and their attempts, as the operator's page sees and commands them."""

from vla_guard.handoff.view import AttemptEntry, Overview, RobotEntry, attempt_entry
from vla_guard.serve.answers import RequestError
from vla_guard.serve.robot import Robot
from vla_guard.serve.robots import Robots

# The buttons that end an attempt, and the label that each gives it.
_LABEL_OF_CHOICE = {"success": True, "failure": False, "end": None}


class ServedFleet:
    """The `Fleet` of a server's page."""

    def __init__(self, robots: Robots) -> None:
        self._robots = robots

    def overview(self) -> Overview:
        robots, attempts = self._robots.by_name, self._robots.attempts
        for robot in robots.values():
            if robot.board.seconds_left == 0:
                # A client that has fallen silent never comes to find that the time is up.
                self._robots.heed_page(robot)
        entries = {name: _entry(robot) for name, robot in robots.items()}
        unkept = "No attempt is kept, as the server has no --record." if attempts.folder is None else None
        notice = attempts.problem or attempts.drift.notice or unkept
        return Overview(entries, self._attempts(), is_served=True, notice=notice)

    def heed(self, robot: str) -> None:
        self._robots.heed_page(self._robots.by_name[robot])

    async def choose(self, robot: str, choice: str) -> str | None:
        try:
            if choice == "next":
                await self._robots.next_episode(self._robots.by_name[robot])
            else:
                await self._robots.end_attempt(self._robots.by_name[robot], _LABEL_OF_CHOICE[choice])
        except RequestError as error:
            return str(error)
        return None

    async def mark(self, attempt: str, success: bool | None) -> str | None:
        try:
            await self._robots.mark(attempt, success)
        except RequestError as error:
            return str(error)
        return None

    def _attempts(self) -> list[AttemptEntry]:
        attempts, entries = self._robots.attempts, []
        for name, attempt in reversed(attempts.recent.items()):
            entry = attempt_entry(name, attempt.robot, attempt.episode, attempt.picture)
            entries.append(entry._replace(is_unsaved=attempts.folder is not None and not attempt.is_saved))
        return entries


def _entry(robot: Robot) -> RobotEntry:
    can_end = robot.awaits_label or (robot.has_open_attempt and robot.supervisor.recording.has_steps)
    choices = {"success": can_end, "failure": can_end, "next": robot.in_episode}
    attempt = advice = None
    if robot.in_episode and not (robot.has_open_attempt or robot.awaits_label):
        attempt = str(robot.last_attempt.episode.name) if robot.last_attempt else None
        advice = "The attempt is in the list. Set the scene up again, then press Next episode."
    elif robot.is_stopped:
        marking = "Mark the attempt, set" if can_end else "Set"
        advice = f"{marking} the scene up again, then press Next episode."
    elif can_end and robot.verdict.finished:
        choices["end"] = True
        advice = "The policy has come to rest where successes do. If the attempt is over, mark it or end it."
    return RobotEntry(
        robot.board,
        attempt,
        is_idle=not robot.in_episode,
        is_recording=robot.is_recording,
        trouble=robot.trouble,
        advice=advice,
        choices=choices,
    )
