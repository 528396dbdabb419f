"""Clues: the features that the default score adds up, for one step at a time and for whole episodes.

None has a unit. Time is counted in T, the median length of a success, and mean(x, m) is a running mean
of x that forgets in m * T steps. Speeds and commands are divided by their means over successes. With
L(x) = log((min(x, 1.3) + 0.1) / 0.3), which is about zero for a typical success:

    off_route        L(distance from the task's nearest routes, whenever they were there)
    off_schedule     L(that distance with the difference in time as one more coordinate)
    off_early        off_schedule * remaining, as a late detour is more often made good
    drift            mean(off_schedule, 0.7)
    remaining        the share of the task still to do; with no routes, exp(-distance commanded)
    lost_time        max(elapsed + remaining - 1, 0)
    stall            mean(exp(-speed / 0.5), 0.3)
    idle             mean(exp(-command / 0.07), 0.07)
    jitter           mean(min(change of command, 8) - 1, 0.5)
    regrasp          log(1 + grasps that were let go within 0.2 T)
    empty_grasp      mean(gripper shut on nothing where the nearest routes' is not, 0.2)
    doubt            mean(entropy - 1, 0.1)
"""

import math
from operator import lt
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.step import Signals, Vector
from vla_guard.scoring.norms import WIDTH, Batch, Norms, magnitude
from vla_guard.scoring.routes import CoordinateTracker, RouteMatch, Routes
from vla_guard.scoring.signs import GraspTracker, JamTracker, grasp_signs
from vla_guard.scoring.smoothing import newest_share, running_mean

ROUTE_CLUES = ("off_route", "off_schedule", "off_early", "drift")
CLUES = (
    *ROUTE_CLUES,
    "remaining",
    "lost_time",
    "stall",
    "idle",
    "jitter",
    "regrasp",
    "empty_grasp",
    "doubt",
)

# In spreads. Nearer than the first is as good as on the route, and past the last is no worse than lost.
NEAR, TYPICAL_DISTANCE, LOST = 0.1, 0.2, 1.3
# As shares of the successes' mean speed and mean command.
SLOW, IDLE = 0.5, 0.07
# One jerk, however large, says little.
LARGEST_CHANGE = 8.0
# Past this value of off_route, an explanation counts the arm as off its routes.
ASTRAY = 0.2
# As a share of T.
BRIEF_GRASP = 0.2


class Memories(NamedTuple):
    """How long each running mean remembers, as a share of T."""

    velocity: float = 0.015
    drift: float = 0.7
    remaining: float = 0.1
    stall: float = 0.3
    idle: float = 0.07
    jitter: float = 0.5
    empty_grasp: float = 0.2
    doubt: float = 0.1


MEMORIES = Memories()


def measure(
    batch: Batch, norms: Norms, routes: Routes | None = None, hidden: Array | None = None
) -> tuple[Array, Array]:
    """Every clue and every sign at every step. `hidden` is as for `Routes.locate_all`.

    Returns:
        The clues and the signs, in the order of CLUES and SIGNS. Each is of shape (names, episodes, steps).
    """
    steps = routes.steps if routes else norms.steps
    share = _shares(steps)
    command = magnitude(batch.moves) / norms.command
    if routes:
        where = routes.locate_all(batch, hidden)
        distances = np.minimum([where.detour, where.distance], LOST)
        off_route, off_schedule = np.log((distances + NEAR) / (TYPICAL_DISTANCE + NEAR))
        drift = running_mean(off_schedule, share.drift)
        remaining = 1 - running_mean(1 - where.remaining, share.remaining)
        empty = batch.empty * (1 - where.empty)
    else:
        off_route = off_schedule = drift = np.zeros(command.shape)
        remaining = np.exp(-command.cumsum(axis=-1) / steps)
        empty = batch.empty
    elapsed = np.arange(1, command.shape[-1] + 1) / steps
    velocity = running_mean(_changes(batch.places) if norms.state else batch.moves, share.velocity)
    speed = magnitude(velocity) / norms.speed
    stall = running_mean(np.exp(speed / -SLOW), share.stall)
    change = np.minimum(magnitude(_changes(batch.moves)) / norms.change, LARGEST_CHANGE)
    doubt = running_mean(batch.entropy / norms.entropy - 1, share.doubt) if norms.entropy else batch.entropy
    clues = [
        off_route,
        off_schedule,
        off_schedule * remaining,
        drift,
        remaining,
        np.maximum(elapsed + remaining - 1, 0),
        stall,
        running_mean(np.exp(command / -IDLE), share.idle),
        running_mean(change - 1, share.jitter),
        np.log1p(_brief_grasps(batch.grips > 0.5, BRIEF_GRASP * steps)),
        running_mean(empty, share.empty_grasp),
        doubt,
    ]
    grasps = np.zeros((2, *command.shape))
    if routes and routes.jaws and norms.jaws:
        grasps = grasp_signs(where.held, batch.openings, batch.grips, speed, steps)
    return np.array(clues), np.array([*grasps, batch.jam])


class Spell:
    """The first and the last step of the latest stretch in which something was so."""

    def __init__(self) -> None:
        self.first, self.last = 0, -1

    def extend(self, step: int) -> None:
        """It is so at `step`."""
        if step > self.last + 1:
            self.first = step
        self.last = step


class ClueTracker:
    """Gives, one step at a time and at a constant cost, what `measure` gives for whole episodes.

    Attributes:
        steps: How many it has seen.
        typical_steps: T.
        brief_grasps: How many grasps were let go at once.
        grasps: Follows the grasp signs, if they can be measured.
        joints: Follows the jam sign, if it can be measured.
        stall: When the arm last stood still.
        astray: When it was last off its routes.
        empty: When a gripper was last shut on nothing.
    """

    def __init__(self, norms: Norms, routes: Routes | None) -> None:
        self._norms, self._routes = norms, routes
        self.typical_steps = routes.steps if routes else norms.steps
        self._share = _shares(self.typical_steps)
        self._coordinates = CoordinateTracker(
            self.typical_steps, len(norms.travel_axes), len(norms.gripper_axes)
        )
        self.steps = self.brief_grasps = 0
        self.grasps = (
            GraspTracker(norms.jaws, routes.steps) if norms.jaws and routes and routes.jaws else None
        )
        self.joints = JamTracker(norms.servos) if norms.servos else None
        self.stall, self.astray, self.empty = Spell(), Spell(), Spell()
        self._held_for = [0] * len(norms.gripper_axes)
        self._place: Vector = [0.0] * len(norms.travel_axes)
        self._move: Vector = []
        self._velocity: Vector = []
        self._travelled = self._progress = self._drift = 0.0
        self._stall = self._idle = self._jitter = self._empty = self._doubt = 0.0

    def advance(self, action: Vector, entropy: Vector | None, signals: Signals) -> Vector:
        """The clues after one more step, in the order of CLUES."""
        norms, share = self._norms, self._share
        move = [action[axis] for axis in norms.travel_axes]
        grips = [
            min(max((action[axis] - opened) / (closed - opened), 0.0), 1.0)
            for axis, (opened, closed) in zip(norms.gripper_axes, norms.grip_ranges)
        ]
        command = math.hypot(*move) / norms.command
        change = min(math.dist(move, self._move or move) / norms.change, LARGEST_CHANGE)
        self._move = move
        speed = self._follow_arm(move, signals)
        off_route, off_schedule, where = self._follow_routes(move, grips, command)

        self._stall += share.stall * (math.exp(-speed / SLOW) - self._stall)
        self._idle += share.idle * (math.exp(-command / IDLE) - self._idle)
        self._jitter += share.jitter * (change - 1 - self._jitter)
        self._count_brief_grasps(grips)
        if norms.empty_widths:
            self._follow_width(signals[WIDTH].tolist(), where.empty)
        if norms.entropy and entropy:
            self._doubt += share.doubt * (sum(entropy) / len(entropy) / norms.entropy - 1 - self._doubt)
        if self.grasps:
            self.grasps.advance(self.steps, where.held, grips, speed, signals)
        if self.joints:
            self.joints.advance(signals)
        if speed <= SLOW or command <= IDLE:
            self.stall.extend(self.steps)
        if off_route >= ASTRAY:
            self.astray.extend(self.steps)
        self.steps += 1
        return [
            off_route,
            off_schedule,
            off_schedule * where.remaining,
            self._drift,
            where.remaining,
            max(self.steps / self.typical_steps + where.remaining - 1, 0.0),
            self._stall,
            self._idle,
            self._jitter,
            math.log1p(self.brief_grasps),
            self._empty,
            self._doubt,
        ]

    def signs(self) -> Vector:
        """The signs after the latest step, in the order of SIGNS."""
        grasps = [self.grasps.empty_hold, self.grasps.empty_carry] if self.grasps else [0.0, 0.0]
        return [*grasps, self.joints.jam if self.joints else 0.0]

    def _follow_arm(self, move: Vector, signals: Signals) -> float:
        """Update the arm's place, and return its speed over the usual one."""
        norms = self._norms
        if norms.state is None:
            place = [total + step for total, step in zip(self._place, move)]
            shift = move
        else:
            state = signals[norms.state]
            place = (state if norms.state_axes is None else state[norms.state_axes]).tolist()
            shift = [now - before for now, before in zip(place, self._place if self.steps else place)]
        self._place = place
        share, velocity = self._share.velocity, self._velocity or [0.0] * len(shift)
        self._velocity = [mean + share * (step - mean) for mean, step in zip(velocity, shift)]
        return math.hypot(*self._velocity) / norms.speed

    def _follow_routes(self, move: Vector, grips: Vector, command: float) -> tuple[float, float, RouteMatch]:
        """off_route, off_schedule, and the step's match with `remaining` smoothed."""
        if self._routes is None:
            self._travelled += command
            return 0.0, 0.0, RouteMatch(0.0, 0.0, math.exp(-self._travelled / self.typical_steps), 0.0, [])
        coordinates = self._coordinates.advance(self._place, move, grips, self.steps / self.typical_steps)
        distance, detour, remaining, empty, held = self._routes.locate(coordinates)
        off_route = math.log((min(detour, LOST) + NEAR) / (TYPICAL_DISTANCE + NEAR))
        off_schedule = math.log((min(distance, LOST) + NEAR) / (TYPICAL_DISTANCE + NEAR))
        self._drift += self._share.drift * (off_schedule - self._drift)
        self._progress += self._share.remaining * (1 - remaining - self._progress)
        return off_route, off_schedule, RouteMatch(distance, detour, 1 - self._progress, empty, held)

    def _count_brief_grasps(self, grips: Vector) -> None:
        for gripper, grip in enumerate(grips):
            if grip > 0.5:
                self._held_for[gripper] += 1
            elif self._held_for[gripper]:
                self.brief_grasps += self._held_for[gripper] < BRIEF_GRASP * self.typical_steps
                self._held_for[gripper] = 0

    def _follow_width(self, widths: Vector, expected: float) -> None:
        is_empty = any(map(lt, widths, self._norms.empty_widths))
        if is_empty:
            self.empty.extend(self.steps)
        self._empty += self._share.empty_grasp * (is_empty * (1 - expected) - self._empty)


def _shares(steps: float) -> Memories:
    """For each running mean, the weight of its newest value."""
    return Memories(*(newest_share(memory * steps) for memory in MEMORIES))


def _changes(values: Array) -> Array:
    return np.diff(values, axis=-1, prepend=values[..., :1])


def _brief_grasps(closed: Array, briefer_than: float) -> Array:
    """The count so far over all grippers, from `closed` of shape (grippers, episodes, steps)."""
    steps = np.arange(closed.shape[-1])
    held_for = steps - np.maximum.accumulate(np.where(closed, -1, steps), axis=-1)
    let_go = np.zeros(closed.shape, dtype=bool)
    let_go[..., 1:] = closed[..., :-1] & ~closed[..., 1:] & (held_for[..., :-1] < briefer_than)
    return let_go.sum(axis=0).cumsum(axis=-1)
