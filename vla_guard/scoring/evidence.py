"""The default score: weak clues, added up."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from operator import mul
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import LARGEST_VALUE, Trajectory, Vector
from vla_guard.scoring.clues import CLUES, ROUTE_CLUES, ClueTracker, measure
from vla_guard.scoring.norms import WIDTH, Norms
from vla_guard.scoring.routes import Routes
from vla_guard.scoring.scorer import Event, Explanation, Scorer

# The clues as a person would group them.
TROUBLES = {
    "off route": ROUTE_CLUES,
    "empty grasp": ("empty_grasp",),
    "stall": ("stall", "idle"),
    "lost time": ("remaining", "lost_time"),
    "regrasp": ("regrasp",),
    "jitter": ("jitter",),
    "doubt": ("doubt",),
}
# Every episode has some of these two, and only the excess explains an alarm.
_ORDINARY = {"remaining": 1.0, "stall": 0.2}
# As a share of a typical success.
_LONG_STALL = 0.25
# Past this, time accounts for more of the distance from the routes than all else does.
_MOSTLY_LATE = 0.35


class EvidenceScorer(Scorer):
    """score = sum over clues of weight * clue. `vla_guard.scoring.clues` defines them.

    Args:
        weights: By the clue's name. One that is left out counts for nothing.
        norms: What is usual in successes, or the fields of that.
        routes: For each `task_key`, its `Routes` or their settings. With none, the score holds for any task.
    """

    kind = "evidence"

    def __init__(
        self,
        weights: Mapping[str, float],
        norms: Norms | Mapping[str, Any],
        routes: Mapping[str, Routes | Mapping[str, Any]] | None = None,
    ) -> None:
        if not all(name in CLUES and 0 <= weight < LARGEST_VALUE for name, weight in weights.items()):
            raise InputError(f"weights must give numbers of 0 or more to some of: {', '.join(CLUES)}.")
        self.weights = {name: float(weights[name]) for name in CLUES if weights.get(name)}
        norms = norms if isinstance(norms, Norms) else Norms(**norms)
        # A signal that has no weight is not asked for.
        self.norms = replace(
            norms,
            empty_widths=norms.empty_widths if "empty_grasp" in self.weights else [],
            entropy=norms.entropy if "doubt" in self.weights else None,
        )
        self.routes = {
            task: given if isinstance(given, Routes) else Routes(**given)
            for task, given in (routes or {}).items()
        }
        # Only a measured state has a size of its own, which the guard checks at each step.
        known_size = 2 * len(norms.travel_axes) + len(norms.gripper_axes) + 1
        if norms.state is None and any(len(each.centre) != known_size for each in self.routes.values()):
            raise InputError("The routes were not made for actions with these axes.")
        self.dof = norms.dof
        self.needs_entropy = self.norms.entropy is not None
        self.signals = tuple(filter(None, (norms.state, WIDTH if self.norms.empty_widths else None)))
        self._weights = [self.weights.get(name, 0.0) for name in CLUES]
        self._task: str | None = None
        self.reset()

    def reset(self) -> None:
        self._tracker: ClueTracker | None = None
        self._clues = [0.0] * len(CLUES)

    def for_task(self, key: str | None) -> "EvidenceScorer":
        scorer = copy.copy(self)
        scorer._task = key
        scorer.reset()
        scorer._tracker = ClueTracker(self.norms, scorer._task_routes())
        return scorer

    def advance(self, action: Vector, entropy: Vector | None, **signals: Array) -> float:
        if self._tracker is None:
            self._tracker = ClueTracker(self.norms, self._task_routes())
        self._clues = self._tracker.advance(action, entropy, signals)
        return sum(map(mul, self._weights, self._clues))

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        return np.array(self._weights) @ self._measure(Trajectory("", False, actions, entropy, signals))

    def evidence(self, trajectory: Trajectory) -> dict[str, Array]:
        """The weighted clues of each kind of trouble. They add up to the score."""
        clues = dict(zip(CLUES, self._measure(trajectory)))
        return {
            trouble: np.sum([self.weights.get(name, 0.0) * clues[name] for name in names], axis=0)
            for trouble, names in TROUBLES.items()
            if self.weights.keys() & names
        }

    def explain(self) -> Explanation:
        if self._tracker is None:
            return super().explain()
        clues = dict(zip(CLUES, self._clues))
        excess = {
            name: self.weights.get(name, 0.0) * max(clue - _ORDINARY.get(name, 0.0), 0.0)
            for name, clue in clues.items()
        }
        amounts = {trouble: sum(excess[name] for name in names) for trouble, names in TROUBLES.items()}
        # An arm that stands still, or is on a route but late, is off the routes' schedule too.
        lasting = self._tracker.lasting()
        if lasting["stall"] > _LONG_STALL * self._tracker.typical_steps:
            amounts["stall"] += amounts.pop("off route") + amounts.pop("lost time")
        elif clues["off_schedule"] - clues["off_route"] > _MOSTLY_LATE:
            amounts["lost time"] += amounts.pop("off route")
        # An arm that holds nothing soon leaves its routes too, and the operator needs to hear the cause.
        amounts["empty grasp"] *= 3
        return _in_words(max(amounts, key=amounts.__getitem__), self._tracker)

    def settings(self) -> dict[str, Any]:
        routes = {task: routes.settings() for task, routes in self.routes.items()}
        return {"weights": dict(self.weights), "norms": asdict(self.norms), "routes": routes}

    def _task_routes(self) -> Routes | None:
        if not self.routes:
            return None
        if self._task not in self.routes:
            raise InputError(f"This score has no routes for the task {self._task!r}. See for_task.")
        return self.routes[self._task]

    def _measure(self, trajectory: Trajectory) -> Array:
        if not len(trajectory):
            return np.zeros((len(CLUES), 0))
        return measure(self.norms.batch([trajectory]), self.norms, self._task_routes())[:, 0]


def _in_words(trouble: str, tracker: ClueTracker) -> Explanation:
    lasting = {name: max(steps, 1) for name, steps in tracker.lasting().items()}
    if trouble == "empty grasp":
        return Event("the gripper closed on nothing", lasting["empty_grasp"])
    times = "once" if tracker.brief_grasps == 1 else f"{tracker.brief_grasps} times"
    usual = math.ceil(tracker.typical_steps)
    return {
        "off route": Explanation(
            "the arm is off the routes that succeeded at this task", lasting["off_route"]
        ),
        "stall": Explanation("the arm is hardly moving", lasting["stall"]),
        "lost time": Explanation(f"the attempt is far behind successes, which take about {usual} steps"),
        "regrasp": Explanation(f"the gripper has closed and let go again {times}"),
        "jitter": Explanation("the commands keep jerking back and forth"),
        "doubt": Explanation("the policy is far less sure than in its successes"),
    }[trouble]
