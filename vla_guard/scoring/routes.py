"""The routes that a task's successes took, and where on them an episode is now.

A step is a point whose coordinates are the arm's place, its heading (the recent moves), its grippers
and the elapsed time. The first two are each divided by their spread over the task's successes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import Vector
from vla_guard.scoring.norms import Batch
from vla_guard.scoring.scorer import positive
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


class Whereabouts(NamedTuple):
    """What the nearest successes say about a step, or about each step of a batch.

    Attributes:
        distance: To their nearest waypoints, in spreads.
        detour: The same without the time coordinate.
        remaining: The share of their length that they still had to go from there.
        empty: The share of them whose gripper was shut on nothing there.
    """

    distance: Any
    detour: Any
    remaining: Any
    empty: Any


class Routes:
    """One task's successes, laid out so that one matrix product gives the distance to every waypoint.

    Args:
        steps: The median length of the task's successes.
        centre: Subtracted from a step's coordinates, shape (coordinates,).
        scales: What they are then multiplied by.
        waypoints: The bytes of a float16 array (routes, WAYPOINTS, coordinates + 1), evenly spaced in
            time. The last column is 1 where the gripper was shut on nothing.
    """

    def __init__(
        self, steps: float, centre: Sequence[float], scales: Sequence[float], waypoints: bytes
    ) -> None:
        self.steps = positive("steps", steps)
        self.centre, self.scales = np.array(centre, dtype=float), np.array(scales, dtype=float)
        self.waypoints = waypoints
        table = np.frombuffer(waypoints, STORED).reshape(-1, WAYPOINTS, len(centre) + 1).astype(float)
        if not 1 <= len(table) <= MAX_ROUTES or self.centre.shape != self.scales.shape:
            raise InputError(f"A task takes 1 to {MAX_ROUTES} routes, and a scale for each coordinate.")
        if not all(np.isfinite(values).all() for values in (table, self.centre, self.scales)):
            raise InputError("A stored route holds a NaN or an infinity.")
        self.count = len(table)
        points = table[..., :-1].reshape(-1, len(centre))
        self._empty = table[..., -1].ravel()
        self._times = points[:, -1].copy()
        self._starts = np.arange(self.count) * WAYPOINTS
        # |point - step|^2 = (-2 point, |point|^2) . (step, 1) + |step|^2
        self._matrix = np.ascontiguousarray(np.vstack([-2 * points.T, np.einsum("ij,ij->i", points, points)]))

    @classmethod
    def of(cls, successes: Batch, steps: float) -> "Routes":
        """The routes of at most MAX_ROUTES `successes`, in their order."""
        coordinates = describe(successes, steps)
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
        return cls(steps, centre.tolist(), scales.tolist(), table.astype(STORED).tobytes())

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        centre, scales = self.centre.tolist(), self.scales.tolist()
        return {"steps": self.steps, "centre": centre, "scales": scales, "waypoints": self.waypoints}

    def locate(self, coordinates: Vector) -> Whereabouts:
        """For one step, from `Describer.advance`."""
        step = np.ones(len(self._matrix))
        np.multiply(coordinates - self.centre, self.scales, out=step[:-1])
        squares = step @ self._matrix
        nearest = squares.reshape(self.count, WAYPOINTS).argmin(axis=1) + self._starts
        neighbours = sorted(zip(squares[nearest].tolist(), nearest.tolist()))[:NEIGHBOURS]
        own_square = float(step @ step) - 1
        distance = detour = remaining = empty = 0.0
        for square, waypoint in neighbours:
            distance += abs(square + own_square) ** 0.5
            detour += abs(square + own_square - (step.item(-2) - self._times.item(waypoint)) ** 2) ** 0.5
            remaining += 1 - waypoint % WAYPOINTS / (WAYPOINTS - 1)
            empty += self._empty.item(waypoint)
        count = len(neighbours)
        return Whereabouts(distance / count, detour / count, remaining / count, empty / count)

    def locate_all(self, batch: Batch, hidden: Array | None = None) -> Whereabouts:
        """For every step of a batch. Each result has shape (episodes, steps).

        Args:
            hidden: True where an episode may not see a route, shape (episodes, routes). A success is
                scored as a new episode would be by hiding its own route. Each must see at least one.
        """
        played = batch.played
        rows = np.flatnonzero(played)
        coordinates = describe(batch, self.steps).reshape(len(self.centre), -1).take(rows, axis=1)
        steps = ((coordinates - self.centre[:, None]) * self.scales[:, None]).T
        # Calibration, which hides routes, has many steps to place and no live score to agree with.
        precision = np.float64 if hidden is None else np.float32
        padded = np.ones((len(steps), len(self._matrix)), dtype=precision)
        padded[:, :-1] = steps
        squares, nearest = self._nearest_waypoints(padded)
        if hidden is not None:
            squares[np.repeat(hidden, batch.lengths, axis=0)] = np.inf
        own_squares = np.einsum("ij,ij->i", steps, steps)
        first_cells = np.arange(len(steps)) * self.count
        totals, counts = np.zeros((len(Whereabouts._fields), len(steps))), np.zeros(len(steps))
        for _ in range(NEIGHBOURS):
            route = squares.argmin(axis=1)
            cells = first_cells + route
            square, moment = squares.take(cells), nearest.take(cells)
            is_seen = np.isfinite(square)
            square = np.where(is_seen, square + own_squares, 0)
            waypoint = route * WAYPOINTS + moment
            neighbour = Whereabouts(
                distance=np.sqrt(np.abs(square)),
                detour=np.sqrt(np.abs(square - (steps[:, -1] - self._times[waypoint]) ** 2)),
                remaining=1 - moment / (WAYPOINTS - 1),
                empty=self._empty[waypoint],
            )
            totals += is_seen * np.array(neighbour)
            counts += is_seen
            squares.put(cells, np.inf)
        # Each step of the padding takes the values of the last step played.
        return Whereabouts(*(totals / counts).take(played.cumsum().reshape(played.shape) - 1, axis=1))

    def _nearest_waypoints(self, steps: Array) -> tuple[Array, Array]:
        """For each step and route, the least entry of the matrix product and the waypoint that has it."""
        matrix = self._matrix.astype(steps.dtype, order="C")
        squares = np.empty(len(steps) * self.count, dtype=steps.dtype)
        nearest = np.empty(len(squares), dtype=np.intp)
        block = _BLOCK_PAIRS // self._matrix.shape[1]
        starts = np.arange(block * self.count) * WAYPOINTS
        for start in range(0, len(steps), block):
            product = (steps[start : start + block] @ matrix).reshape(-1, WAYPOINTS)
            part = slice(start * self.count, start * self.count + len(product))
            product.argmin(axis=1, out=nearest[part])
            squares[part] = product.take(starts[: len(product)] + nearest[part])
        return squares.reshape(-1, self.count), nearest.reshape(-1, self.count)


def describe(batch: Batch, steps: float) -> Array:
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


class Describer:
    """Gives, one step at a time, the coordinates that `describe` gives for whole episodes."""

    def __init__(self, steps: float, travel_axes: int, grippers: int) -> None:
        memories = [HEADING_MEMORY] * travel_axes + [GRIP_MEMORY] * grippers
        self._shares = [newest_share(memory * steps) for memory in memories]
        self._means = [0.0] * len(memories)

    def advance(self, place: Vector, move: Vector, grips: Vector, elapsed: float) -> Vector:
        """`elapsed` is the steps before this one, as a share of the task's typical length."""
        inputs = zip(self._means, self._shares, move + grips)
        self._means = [mean + share * (value - mean) for mean, share, value in inputs]
        return [*place, *self._means, elapsed]
