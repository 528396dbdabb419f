"""Clients that give no name and share an address: two robots, or one that changed its instruction?

Each instruction has an episode of its own, so that two robots never feed one guard. But they count as
one arm, which one alarm stops, until they prove to be two by asking at the same moment.
"""

from collections import defaultdict

from vla_guard.serve.answers import RequestError
from vla_guard.serve.pauses import SHORTEST_PAUSE
from vla_guard.serve.robot import Robot

# When a new instruction has had this many steps and an older one none, the arm has moved on to it.
STEPS_TO_MOVE_ON = 3


class Neighbours:
    """The unnamed robots of one address, each under its instruction's `task_key`."""

    def __init__(self) -> None:
        self.robots: dict[str, Robot] = {}
        self.set_aside: set[Robot] = set()
        self._apart: dict[Robot, set[Robot]] = defaultdict(set)
        self._began_at: dict[Robot, float] = {}

    def arrive(self, robot: Robot, now: float) -> None:
        """Note a request of `robot`, before it takes its turn."""
        if not robot.steps:
            self._began_at[robot] = now
            return
        for other in self._others(robot):
            if other.turn.locked() and other.steps and not other.is_latched and not robot.is_latched:
                self._apart[robot].add(other)
                self._apart[other].add(robot)
            elif robot.steps >= STEPS_TO_MOVE_ON and other.answered_at <= self._began_at[robot]:
                self.set_aside.add(other)

    def latched_beside(self, robot: Robot) -> Robot | None:
        """A latched robot that may be the same arm as `robot`."""
        return next((other for other in self._same_arm(robot) if other.is_latched), None)

    def just_before(self, robot: Robot, now: float) -> Robot | None:
        """The one that asked last, a moment ago, and may be the same arm as `robot`."""
        recent = [other for other in self._same_arm(robot) if now - other.answered_at < SHORTEST_PAUSE]
        return max(recent, key=lambda other: other.answered_at, default=None)

    def current(self, now: float, gap: float) -> Robot | None:
        """The one that a request with no instruction is about.

        Args:
            gap: Seconds of silence after which a robot gives way to one that is still asking.
        """
        running = [robot for robot in self.robots.values() if robot.task is not None]
        latched = [robot for robot in running if robot.is_latched]
        recent = [robot for robot in running if robot not in self.set_aside]
        active = [robot for robot in recent if now - robot.answered_at <= gap]
        alone = [robot for robot in latched if not self._apart[robot]]
        candidates = alone or list(dict.fromkeys(latched + (active or recent)))
        if len(candidates) > 1:
            raise RequestError(409, "Several episodes are running from this address. Give the instruction.")
        return next(iter(candidates), None)

    def forget(self, robot: Robot) -> None:
        self.robots = {key: other for key, other in self.robots.items() if other is not robot}
        self.set_aside.discard(robot)
        self._began_at.pop(robot, None)
        for other in self._apart.pop(robot, ()):
            self._apart[other].discard(robot)

    def _same_arm(self, robot: Robot) -> list[Robot]:
        return [other for other in self._others(robot) if other not in self._apart[robot]]

    def _others(self, robot: Robot) -> list[Robot]:
        return [other for other in self.robots.values() if other is not robot]
