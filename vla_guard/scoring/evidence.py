"""The default score: weak clues that add up, and clear signs that are each enough alone."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from operator import mul, truediv
from typing import Any, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import LARGEST_VALUE, TARGET, Trajectory, Vector
from vla_guard.core.verdict import AlarmKind
from vla_guard.scoring.clues import CLUES, ROUTE_CLUES, ClueTracker, measure
from vla_guard.scoring.norms import WIDTH, Norms
from vla_guard.scoring.routes import Routes
from vla_guard.scoring.scorer import Event, Explanation, Scorer, above_level, positive
from vla_guard.scoring.signs import GRASP_SIGNS, JAM, SIGNS

# An alarm's reason is lost time only if the attempt is late by this share of a typical success.
LATE = 0.25


class Trouble(NamedTuple):
    """Some clues and signs, as a person would group them."""

    parts: tuple[str, ...]
    meaning: str


TROUBLES = {
    AlarmKind.OFF_ROUTE: Trouble(
        ROUTE_CLUES, "The arm's place, heading, gripper or timing differs from the nearest successes'."
    ),
    AlarmKind.EMPTY_GRASP: Trouble(
        ("empty_grasp", *GRASP_SIGNS), "The gripper is shut on nothing, where successes hold something."
    ),
    AlarmKind.JAM: Trouble((JAM,), "A joint is further from its target than in successes."),
    AlarmKind.STALL: Trouble(("stall", "idle"), "The arm hardly moves, or its commands are near zero."),
    AlarmKind.LOST_TIME: Trouble(
        ("remaining", "lost_time"), "Much of the task is still to do, for the time that has passed."
    ),
    AlarmKind.REGRASP: Trouble(("regrasp",), "The gripper has closed and let go again at once."),
    AlarmKind.JITTER: Trouble(("jitter",), "The commands change from step to step by more than usual."),
    AlarmKind.DOUBT: Trouble(("doubt",), "The policy's entropy is above that of its successes."),
}


class EvidenceScorer(Scorer):
    """The sum over clues of weight * clue or, while a sign is past its limit, at least `level`.

    `vla_guard.scoring.clues` and `vla_guard.scoring.signs` give the equations.

    Args:
        weights: By the clue's name. One that is left out counts for nothing.
        norms: What is usual in successes, or the fields of that.
        routes: For each `task_key`, its `Routes` or their settings. With none, the score holds for any task.
        limits: By the sign's name. One that is left out is not watched.
        level: The guard's threshold, so that a sign alarms as soon as it passes its limit.
    """

    kind = "evidence"

    def __init__(
        self,
        weights: Mapping[str, float],
        norms: Norms | Mapping[str, Any],
        routes: Mapping[str, Routes | Mapping[str, Any]] | None = None,
        limits: Mapping[str, float] | None = None,
        level: float = 0.0,
    ) -> None:
        if not all(name in CLUES and 0 <= weight < LARGEST_VALUE for name, weight in weights.items()):
            raise InputError(f"weights must give numbers of 0 or more to some of: {', '.join(CLUES)}.")
        self.weights = {name: float(weights[name]) for name in CLUES if weights.get(name)}
        self.limits = {name: positive(name, limit) for name, limit in (limits or {}).items()}
        if not (self.limits.keys() <= set(SIGNS) and math.isfinite(level)):
            raise InputError(f"limits must name some of {', '.join(SIGNS)}, and level must be finite.")
        self.level = float(level)
        norms = norms if isinstance(norms, Norms) else Norms.from_settings(norms)
        # A signal that has no weight and no limit is not asked for.
        self.norms = replace(
            norms,
            empty_widths=norms.empty_widths if "empty_grasp" in self.weights else [],
            entropy=norms.entropy if "doubt" in self.weights else None,
            jaws=norms.jaws if self.limits.keys() & GRASP_SIGNS else None,
            servos=norms.servos if JAM in self.limits else None,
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
        self.signals = _signals_read(self.norms)
        self._weights = [self.weights.get(name, 0.0) for name in CLUES]
        self._limits = [self.limits.get(name, math.inf) for name in SIGNS]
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
        total: float = sum(map(mul, self._weights, self._clues))
        if self.limits:
            excess = max(map(truediv, self._tracker.signs(), self._limits)) - 1
            if excess > 0:
                return max(total, above_level(self.level, excess))
        return total

    def trace(self, actions: Array, entropy: Array | None, **signals: Array) -> Array:
        clues, sign_scores = self._measure(Trajectory("", False, actions, entropy, signals))
        return np.maximum(np.array(self._weights) @ clues, sign_scores.max(axis=0))

    def evidence(self, trajectory: Trajectory) -> dict[str, Array]:
        """Each kind of trouble's part of the score. Where a sign sets the score, all of it is that sign's."""
        clues, sign_scores = self._measure(trajectory)
        weighted = np.array(self._weights)[:, None] * clues
        is_by_sign = sign_scores.max(axis=0) > weighted.sum(axis=0)
        parts = dict(zip(CLUES, np.where(is_by_sign, 0, weighted)))
        for index, name in enumerate(SIGNS):
            parts[name] = np.where(is_by_sign & (sign_scores.argmax(axis=0) == index), sign_scores[index], 0)
        return {
            kind.value: np.sum([parts[name] for name in TROUBLES[kind].parts], axis=0)
            for kind in self.troubles()
        }

    def evidence_meanings(self) -> dict[str, str]:
        return {kind.value: TROUBLES[kind].meaning for kind in self.troubles()}

    def troubles(self) -> list[AlarmKind]:
        """The kinds of trouble that this score watches for."""
        watched = self.weights.keys() | self.limits.keys()
        return [kind for kind, trouble in TROUBLES.items() if watched.intersection(trouble.parts)]

    def explain(self) -> Explanation:
        """The sign that is past its limit, or else the largest part of the sum."""
        tracker = self._tracker
        if tracker is None or not self.troubles():
            return super().explain()
        shares = dict(zip(SIGNS, map(truediv, tracker.signs(), self._limits)))
        sign = max(shares, key=shares.__getitem__)
        if shares[sign] > 1:
            return _sign_in_words(sign, tracker)
        weighted = dict(zip(CLUES, map(mul, self._weights, self._clues)))
        amounts = {
            kind: sum(weighted[name] for name in TROUBLES[kind].parts if name in self.weights)
            for kind in self.troubles()
            if self.weights.keys() & TROUBLES[kind].parts
        }
        # Every episode begins with the whole task to do, which raises no alarm unless it is late as well.
        if self._clues[CLUES.index("lost_time")] < LATE and len(amounts) > 1:
            amounts.pop(AlarmKind.LOST_TIME, None)
        return _trouble_in_words(max(amounts, key=amounts.__getitem__), tracker)

    def settings(self) -> dict[str, Any]:
        return {
            "weights": dict(self.weights),
            "limits": dict(self.limits),
            "level": self.level,
            "norms": asdict(self.norms),
            "routes": {task: routes.settings() for task, routes in self.routes.items()},
        }

    def _task_routes(self) -> Routes | None:
        if not self.routes:
            return None
        if self._task not in self.routes:
            raise InputError(f"This score has no routes for the task {self._task!r}. See for_task.")
        return self.routes[self._task]

    def _measure(self, trajectory: Trajectory) -> tuple[Array, Array]:
        """The clues, and the score that each sign asks for, which is -inf within its limit."""
        if not len(trajectory):
            return np.zeros((len(CLUES), 0)), np.zeros((len(SIGNS), 0))
        clues, signs = measure(self.norms.batch([trajectory]), self.norms, self._task_routes())
        excess = signs[:, 0] / np.array(self._limits)[:, None] - 1
        return clues[:, 0], np.where(excess > 0, above_level(self.level, excess), -np.inf)


def _signals_read(norms: Norms) -> tuple[str, ...]:
    names = [norms.state, WIDTH if norms.empty_widths else None, norms.jaws and norms.jaws.signal]
    if norms.servos:
        names += [norms.servos.signal, TARGET]
    return tuple(dict.fromkeys(name for name in names if name))


def _sign_in_words(sign: str, tracker: ClueTracker) -> Explanation:
    if tracker.joints and sign == JAM:
        return Explanation(f"{tracker.joints.worst_joint()} is not following its target", kind=AlarmKind.JAM)
    assert tracker.grasps is not None
    steps = tracker.steps - tracker.grasps.empty_since
    if tracker.grasps.dropped:
        return Event("the gripper lost what it was holding", steps, AlarmKind.DROP)
    return Event("the gripper closed on nothing", steps, AlarmKind.EMPTY_GRASP)


def _trouble_in_words(kind: AlarmKind, tracker: ClueTracker) -> Explanation:
    """Clues remember, so the trouble may be over by now. The words then say so."""
    now = tracker.steps - 1
    if kind is AlarmKind.EMPTY_GRASP:
        return Event("the gripper closed on nothing", tracker.steps - tracker.empty.first, kind)
    if kind is AlarmKind.STALL:
        if tracker.stall.last < now:
            return Event("the arm stood still, and moved again", now - tracker.stall.last, kind)
        return Explanation("the arm is hardly moving", tracker.steps - tracker.stall.first, kind)
    if kind is AlarmKind.OFF_ROUTE:
        # An arm that holds nothing soon leaves its routes, and the operator needs to hear of both.
        empty = ", with its gripper empty" if tracker.empty.last == now else ""
        if tracker.astray.last < now:
            return Explanation(f"the arm has strayed from the successes' route or timing{empty}", kind=kind)
        text = f"the arm is off the routes that succeeded at this task{empty}"
        return Explanation(text, tracker.steps - tracker.astray.first, kind)
    times = "once" if tracker.brief_grasps == 1 else f"{tracker.brief_grasps} times"
    usual = math.ceil(tracker.typical_steps)
    texts = {
        AlarmKind.LOST_TIME: f"the attempt is far behind successes, which take about {usual} steps",
        AlarmKind.REGRASP: f"the gripper has closed and let go again {times}",
        AlarmKind.JITTER: "the commands keep jerking back and forth",
        AlarmKind.DOUBT: "the policy is far less sure than in its successes",
    }
    return Explanation(texts[kind], kind=kind)
