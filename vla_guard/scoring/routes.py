"""Routes: the reference trajectories of a task's successes, and where on them an episode is now.

A step is a point whose coordinates are the arm's place, its heading (the recent moves), its grippers
and the elapsed time. The first two are each divided by their spread over the task's successes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Vector
from vla_guard.scoring.norms import Batch
from vla_guard.scoring.scorer import positive
from vla_guard.scoring.signs import JAW_TOLERANCE, held_openings
from vla_guard.scoring.smoothing import newest_share, running_mean

# These bound a step's cost, however many episodes were calibrated on and however long they are.
MAX_ROUTES, WAYPOINTS = 32, 64
# The distance is the mean over this many nearest successes, since one may be close by chance.
NEIGHBOURS = 2
# How long each running mean remembers, as a share of the task's typical length.
HEADING_MEMORY, GRIP_MEMORY = 0.15, 0.08
# How much each coordinate counts. The place counts 1.
HEADING_WEIGHT, GRIP_WEIGHT, TIME_WEIGHT = 0.5, 0.6, 0.7
STORED = np.dtype("<f2")
# Steps are compared with the waypoints in blocks of about this many pairs, which stay in the CPU's cache.
_BLOCK_PAIRS = 60_000


class RouteMatch(NamedTuple):
    """What the nearest successes say about a step, or about each step of a batch.

    Attributes:
        distance: To their nearest waypoints, in spreads.
        detour: The same without the time coordinate.
        remaining: The share of their length that they still had to go from there.
        empty: The share of them whose gripper was shut on nothing there.
        held: For each measured jaw, the narrowest opening at which they held something there, or 0.
            Then the same for the widest thing that each had held by then.
    """

    distance: Any
    detour: Any
    remaining: Any
    empty: Any
    held: Any


class Routes:
    """One task's successes, laid out so that one matrix product gives the distance to every waypoint.

    Args:
        steps: The median length of the task's successes.
        centre: Subtracted from a step's coordinates, shape (coordinates,).
        scales: What they are then multiplied by.
        waypoints: The bytes of a float16 array (routes, WAYPOINTS, coordinates + 1), evenly spaced in
            time. The last column is 1 where the gripper was shut on nothing.
        held: The bytes of a float16 array (routes, WAYPOINTS, jaws), from `held_openings`.

    Attributes:
        count: The number of routes.
        jaws: The number of jaws whose opening was measured.
        ever_hold: Whether any route holds something that is wide enough to tell from nothing.
    """

    def __init__(
        self,
        steps: float,
        centre: Sequence[float],
        scales: Sequence[float],
        waypoints: bytes,
        held: bytes = b"",
    ) -> None:
        self.steps = positive("steps", steps)
        self.centre, self.scales = np.array(centre, dtype=float), np.array(scales, dtype=float)
        self.waypoints, self.held = waypoints, held
        table = np.frombuffer(waypoints, STORED).reshape(-1, WAYPOINTS, len(centre) + 1).astype(float)
        if not 1 <= len(table) <= MAX_ROUTES or self.centre.shape != self.scales.shape:
            raise InputError(f"A task takes 1 to {MAX_ROUTES} routes, and a scale for each coordinate.")
        held_table = np.frombuffer(held, STORED).astype(float)
        if not all(np.isfinite(values).all() for values in (table, held_table, self.centre, self.scales)):
            raise InputError("A stored route holds a NaN or an infinity.")
        self.count = len(table)
        points = table[..., :-1].reshape(-1, len(centre))
        self._empty = table[..., -1].ravel()
        self._times = points[:, -1].copy()
        held_here = held_table.reshape(self.count, WAYPOINTS, -1)
        self.jaws = held_here.shape[-1]
        held_by_then = np.maximum.accumulate(held_here, axis=1)
        self._held = np.dstack([held_here, held_by_then]).reshape(len(points), 2 * self.jaws)
        self.ever_hold = bool((self._held > 2 * JAW_TOLERANCE).any())
        # At one step, lists are faster than arrays.
        self._scaling = list(zip(self.centre.tolist(), self.scales.tolist()))
        self._rows = list(zip(self._times.tolist(), self._empty.tolist(), self._held.tolist()))
        # |point - step|^2 = (-2 point, |point|^2) . (step, 1) + |step|^2
        self._matrix = np.ascontiguousarray(np.vstack([-2 * points.T, np.einsum("ij,ij->i", points, points)]))

    @classmethod
    def of(cls, successes: Batch, steps: float) -> "Routes":
        """The routes of at most MAX_ROUTES `successes`, in their order."""
        coordinates = coordinates_of(successes, steps)
        moments = np.rint(np.linspace(0, 1, WAYPOINTS) * (successes.lengths[:, None] - 1)).astype(int)
        episodes = np.arange(len(moments))[:, None]
        cells = episodes * coordinates.shape[-1] + moments
        points = coordinates.reshape(len(coordinates), -1).take(cells, axis=1)
        centre, variances = points.mean(axis=(1, 2)), points.var(axis=(1, 2))
        sizes = [len(successes.places), len(successes.moves), len(successes.grips), 1]
        # The axes of one quantity share a spread, so that one which barely moves does not magnify noise.
        spreads = [np.sqrt(part.sum()) for part in np.split(variances, np.cumsum(sizes))[:2]]
        divisors = [spread if spread > 1e-9 else 1.0 for spread in spreads] + [1.0, 1.0]
        weights = np.array([1.0, HEADING_WEIGHT, GRIP_WEIGHT, TIME_WEIGHT])
        scales = np.repeat(weights / divisors, sizes)
        table = np.dstack([(points.transpose(1, 2, 0) - centre) * scales, successes.empty.take(cells)])
        held = np.zeros((len(moments), WAYPOINTS, len(successes.openings)))
        for jaw, episode in np.ndindex(successes.openings.shape[:2]):
            openings, grips = successes.openings[jaw, episode], successes.grips[jaw, episode]
            held[episode, :, jaw] = held_openings(openings, grips)[moments[episode]]
        # Where a success takes hold or lets go, another may be a moment ahead of it or behind.
        held[:, 1:-1] = np.minimum.reduce([held[:, :-2], held[:, 1:-1], held[:, 2:]])
        stored = (each.astype(STORED).tobytes() for each in (table, held))
        return cls(steps, centre.tolist(), scales.tolist(), *stored)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {
            "steps": self.steps,
            "centre": self.centre.tolist(),
            "scales": self.scales.tolist(),
            "waypoints": self.waypoints,
            "held": self.held,
        }

    def locate(self, coordinates: Vector) -> RouteMatch:
        """For one step, from `CoordinateTracker.advance`."""
        point = [(value - centre) * scale for value, (centre, scale) in zip(coordinates, self._scaling)]
        squares = np.dot([*point, 1.0], self._matrix)
        own_square = math.hypot(*point) ** 2
        distance = detour = remaining = empty = 0.0
        held: Vector = []
        count = min(NEIGHBOURS, self.count)
        for _ in range(count):
            waypoint = int(squares.argmin())
            square, moment = squares.item(waypoint) + own_square, waypoint % WAYPOINTS
            # The next neighbour must be on another route.
            squares[waypoint - moment : waypoint - moment + WAYPOINTS] = np.inf
            time, was_empty, openings = self._rows[waypoint]
            distance += abs(square) ** 0.5
            detour += abs(square - (point[-1] - time) ** 2) ** 0.5
            remaining += 1 - moment / (WAYPOINTS - 1)
            empty += was_empty
            held = list(map(min, held, openings)) if held else openings
        return RouteMatch(distance / count, detour / count, remaining / count, empty / count, held)

    def locate_all(self, batch: Batch, hidden: Array | None = None) -> RouteMatch:
        """For every step of a batch. Each result has shape (episodes, steps).

        Args:
            hidden: True where an episode may not see a route, shape (episodes, routes). A success is
                scored as a new episode would be by hiding its own route. Each must see at least one.
        """
        played = batch.played
        rows = np.flatnonzero(played)
        coordinates = coordinates_of(batch, self.steps).reshape(len(self.centre), -1).take(rows, axis=1)
        steps = ((coordinates - self.centre[:, None]) * self.scales[:, None]).T
        # Calibration, which hides routes, has many steps to place and no live score to agree with.
        precision = np.float64 if hidden is None else np.float32
        padded = np.ones((len(steps), len(self._matrix)), dtype=precision)
        padded[:, :-1] = steps
        unseen = None if hidden is None else np.repeat(hidden, batch.lengths, axis=0)
        squares, waypoints = self._nearest_waypoints(padded, unseen)
        # A step that sees only one route takes that one twice.
        is_seen = np.isfinite(squares)
        squares, waypoints = (
            np.where(is_seen, squares, squares[0]),
            np.where(is_seen, waypoints, waypoints[0]),
        )
        squares = squares + np.einsum("ij,ij->i", steps, steps)
        # Each step of the padding takes the values of the last step played.
        padding = played.cumsum().reshape(played.shape) - 1
        detours = np.sqrt(np.abs(squares - (steps[:, -1] - self._times[waypoints]) ** 2))
        return RouteMatch(
            distance=np.sqrt(np.abs(squares)).mean(axis=0)[padding],
            detour=detours.mean(axis=0)[padding],
            remaining=1 - (waypoints % WAYPOINTS).mean(axis=0)[padding] / (WAYPOINTS - 1),
            empty=self._empty[waypoints].mean(axis=0)[padding],
            held=self._held[waypoints].min(axis=0).T[:, padding],
        )

    def _nearest_waypoints(self, steps: Array, unseen: Array | None) -> tuple[Array, Array]:
        """The least entries of the matrix product, on different routes, and the waypoints that have them.

        Returns:
            Two arrays of shape (NEIGHBOURS, steps). An entry is infinite if there is no further route.
        """
        matrix = self._matrix.astype(steps.dtype, copy=False)
        squares = np.empty((NEIGHBOURS, len(steps)))
        waypoints = np.empty((NEIGHBOURS, len(steps)), dtype=np.intp)
        block = _BLOCK_PAIRS // matrix.shape[1]
        for start in range(0, len(steps), block):
            part = slice(start, start + block)
            product = steps[part] @ matrix
            rows, by_route = np.arange(len(product)), product.reshape(len(product), self.count, WAYPOINTS)
            if unseen is not None:
                by_route[unseen[part]] = np.inf
            for neighbour in range(NEIGHBOURS):
                nearest = waypoints[neighbour, part] = product.argmin(axis=1)
                squares[neighbour, part] = product[rows, nearest]
                by_route[rows, nearest // WAYPOINTS] = np.inf
        return squares, waypoints


def coordinates_of(batch: Batch, steps: float) -> Array:
    """Every step's coordinates before scaling, shape (coordinates, episodes, steps)."""
    elapsed = np.arange(batch.moves.shape[-1]) / steps
    return np.concatenate(
        [
            batch.places,
            running_mean(batch.moves, newest_share(HEADING_MEMORY * steps)),
            running_mean(batch.grips, newest_share(GRIP_MEMORY * steps)),
            np.broadcast_to(elapsed, (1, *batch.empty.shape)),
        ]
    )


class CoordinateTracker:
    """Gives, one step at a time, the coordinates that `coordinates_of` gives for whole episodes."""

    def __init__(self, steps: float, travel_axes: int, grippers: int) -> None:
        memories = [HEADING_MEMORY] * travel_axes + [GRIP_MEMORY] * grippers
        self._shares = [newest_share(memory * steps) for memory in memories]
        self._means = [0.0] * len(memories)

    def advance(self, place: Vector, move: Vector, grips: Vector, elapsed: float) -> Vector:
        """`elapsed` is the steps before this one, as a share of the task's typical length."""
        inputs = zip(self._means, self._shares, move + grips)
        self._means = [mean + share * (value - mean) for mean, share, value in inputs]
        return [*place, *self._means, elapsed]
