"""Whether a policy has come to rest where a task's successes do.

It is judged from the commands alone. A *pose* is the arm's commanded place, divided by how far successes
reach, followed by the grippers' commands. An episode is finished while all of these hold:

- its pose has stayed put for a moment,
- that pose is near one at which a success ended,
- its arm and its grippers have each travelled nearly as far as in the shortest success.

The last tells a finished policy from one that never left home, or froze on the way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import TARGET, Signals, Trajectory, Vector
from vla_guard.scoring.norms import commands_places, travel_axes
from vla_guard.scoring.scorer import positive

# A pose stays put while it is within this distance of where it last stopped. Noise then adds no travel.
STILL = 0.02
# A gripper's command runs from -1 to 1, so STILL is 5% of its travel.
GRIP_SCALE = 0.2
# How long a pose must stay put, as a share of the time that successes spend moving, and at least in steps.
REST_SHARE, FEWEST_REST_STEPS = 0.03, 3
# Of the travel of the shortest success.
TRAVEL_SHARE = 0.8
# The radius around an end is twice the gap between neighbouring ends, and at least this.
SMALLEST_RADIUS = 0.06
MAX_ENDS = 32


@dataclass(frozen=True)
class Ending:
    """How one task's successes end.

    Attributes:
        travel_axes: The axes that carry the arm from place to place.
        gripper_axes: The axes that work a gripper.
        from_targets: Whether the place is the commanded target. Otherwise it is the sum of the deltas.
        reach: The size of the region that a success moves through, in the actions' units.
        rest_steps: How long a pose must stay put.
        least_travel: What the arm, and the grippers, must have travelled.
        ends: The last poses of some successes.
        radius: How near to one of them a pose must be.
    """

    travel_axes: list[int]
    gripper_axes: list[int]
    from_targets: bool
    reach: float
    rest_steps: int
    least_travel: list[float]
    ends: list[list[float]]
    radius: float

    def __post_init__(self) -> None:
        for name in ("reach", "rest_steps", "radius"):
            positive(name, getattr(self, name))
        size = len(self.travel_axes) + len(self.gripper_axes)
        if len(self.least_travel) != 2 or not self.ends or any(len(end) != size for end in self.ends):
            raise InputError(f"An ending needs two least travels, and end poses of {size} numbers each.")

    @classmethod
    def of(cls, successes: Sequence[Trajectory], space: ActionSpace) -> "Ending | None":
        """The ending of two or more successes of one task, or None if most do not end at rest."""
        axes, gripper_axes, from_targets = (
            travel_axes(space),
            list(space.gripper_axes),
            commands_places(space),
        )
        places = [_places(each, axes, from_targets) for each in successes]
        reach = float(np.median([np.linalg.norm(np.ptp(place, axis=0)) for place in places]))
        if reach < 1e-9:
            return None
        poses = [
            _poses(place, reach, each.actions[:, gripper_axes]) for place, each in zip(places, successes)
        ]
        moving_steps = np.median([_steps_until_rest(pose) for pose in poses])
        rest_steps = max(round(REST_SHARE * moving_steps), FEWEST_REST_STEPS)
        last_motion = [math.dist(pose[-1], pose[max(len(pose) - 1 - rest_steps, 0)]) for pose in poses]
        if np.median(last_motion) > STILL / 2:
            return None

        ends = np.array([pose[-1] for pose in poses[:MAX_ENDS]])
        # Each end is nearest to itself, so the gap to its neighbour is the second smallest.
        gaps = np.sort(np.linalg.norm(ends[:, None] - ends, axis=-1), axis=1)[:, 1]
        radius = max(2 * float(np.quantile(gaps, 0.9)), SMALLEST_RADIUS)
        ending = cls(
            axes, gripper_axes, from_targets, reach, rest_steps, [0, 0], ends.round(4).tolist(), radius
        )
        trackers = [RestTracker(ending) for _ in poses]
        for tracker, episode in zip(trackers, poses):
            tracker.follow(episode)
        shortest = np.min([tracker.travel for tracker in trackers], axis=0)
        return replace(ending, least_travel=(TRAVEL_SHARE * shortest).tolist())

    def finished(self, trajectory: Trajectory) -> Array:
        """True at the steps at which a whole episode is finished, shape (steps,)."""
        places = _places(trajectory, self.travel_axes, self.from_targets)
        return RestTracker(self).follow(_poses(places, self.reach, trajectory.actions[:, self.gripper_axes]))


class RestTracker:
    """Follows one episode's commands.

    Attributes:
        finished: After the latest step.
        travel: How far the arm, and the grippers, have gone.
    """

    def __init__(self, ending: Ending) -> None:
        self.finished = False
        self.travel = [0.0, 0.0]
        self._ending = ending
        self._place = [0.0] * len(ending.travel_axes)
        self._stopped_at: Vector | None = None
        self._steps_still = 0

    def advance(self, action: Vector, signals: Signals) -> bool:
        """Whether the episode is finished after one more step."""
        ending = self._ending
        if ending.from_targets:
            target = signals[TARGET].tolist()
            self._place = [target[axis] for axis in ending.travel_axes]
        else:
            self._place = [total + action[axis] for total, axis in zip(self._place, ending.travel_axes)]
        pose = [value / ending.reach for value in self._place]
        return self._move_to(pose + [GRIP_SCALE * action[axis] for axis in ending.gripper_axes])

    def follow(self, poses: Array) -> Array:
        """`advance` for each row of `poses`."""
        return np.array([self._move_to(pose) for pose in poses.tolist()], dtype=bool)

    def _move_to(self, pose: Vector) -> bool:
        ending, stopped_at = self._ending, self._stopped_at or pose
        self._stopped_at = stopped_at
        if math.dist(pose, stopped_at) > STILL:
            arm = len(ending.travel_axes)
            self.travel[0] += math.dist(pose[:arm], stopped_at[:arm])
            self.travel[1] += math.dist(pose[arm:], stopped_at[arm:])
            self._stopped_at, self._steps_still, self.finished = pose, 0, False
            return False
        self._steps_still += 1
        if self._steps_still >= ending.rest_steps and not self.finished:
            went_far_enough = all(gone >= least for gone, least in zip(self.travel, ending.least_travel))
            self.finished = went_far_enough and any(
                math.dist(pose, end) <= ending.radius for end in ending.ends
            )
        return self.finished


def without_steps(trajectory: Trajectory, unwanted: Array) -> Trajectory:
    """The episode without the steps at which `unwanted`, shape (steps,), is True."""
    kept = ~unwanted
    entropy = None if trajectory.entropy is None else trajectory.entropy[kept]
    signals = {name: rows[kept] for name, rows in trajectory.signals.items()}
    return replace(trajectory, actions=trajectory.actions[kept], entropy=entropy, signals=signals)


def _places(trajectory: Trajectory, axes: list[int], from_targets: bool) -> Array:
    """Where the arm is told to be, shape (steps, travel axes)."""
    if from_targets:
        return trajectory.signals[TARGET][:, axes]
    return trajectory.actions[:, axes].cumsum(axis=0)


def _poses(places: Array, reach: float, grips: Array) -> Array:
    return np.hstack([places / reach, GRIP_SCALE * grips])


def _steps_until_rest(poses: Array) -> int:
    """The steps before an episode's pose stays at its last one."""
    away = np.flatnonzero(np.linalg.norm(poses - poses[-1], axis=1) > STILL)
    return int(away.max(initial=0)) + 1
