"""Which episodes are not independent of one another.

A *repeat* is another episode over again: a copy, a rounded copy, or a rerun that differs in a few tokens.
It is no new evidence, so it is dropped. *Siblings* began alike and then went their own ways. They count,
but a score is never tried on one sibling after learning from another.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.step import Trajectory

# Episodes are compared at this many steps, spread over their task's median length. More lie beyond it,
# for the episodes that stand still until then.
PROBES, LATE_PROBES = 20, 12
# Two episodes are alike at a step if their commands, and their summed commands, differ by less than
# these multiples of the task's usual command,
ALWAYS_THE_SAME = (0.03, 1.0)
# or else by less than these shares of what two of the task's episodes usually differ by at that step.
SAME_AMONG_PEERS = (0.15, 0.15)
# The share of the probes that must be alike.
COPY_SHARE, REPEAT_SHARE, SIBLING_SHARE = 0.85, 0.75, 0.3
# A repeat's length is within this share of the original's.
SAME_LENGTH = 0.1
# Arms at rest are all alike, so only commands above this share of the usual one are compared.
MOVING = 0.25
_UNKNOWN = -1


def find_relatives(
    trajectories: Sequence[Trajectory], motion_axes: list[int], starts: Sequence[Hashable | None]
) -> tuple[Array, Array]:
    """Sort episodes into families.

    Args:
        starts: For each episode, what names its initial state within its task, or None if unknown.

    Returns:
        For each episode, a number that it shares with its siblings and repeats, and whether it repeats an
        earlier episode. Both of shape (episodes,).
    """
    families = np.arange(len(trajectories))
    is_repeat = np.zeros(len(trajectories), dtype=bool)
    by_task = defaultdict(list)
    for index, trajectory in enumerate(trajectories):
        by_task[trajectory.task].append(index)
    for indices in map(np.array, by_task.values()):
        members = [trajectories[index] for index in indices]
        numbers: dict[Hashable, int] = {}
        known = (starts[index] for index in indices)
        numbered = [_UNKNOWN if start is None else numbers.setdefault(start, len(numbers)) for start in known]
        relatives, is_repeat[indices] = _within_a_task(members, motion_axes, np.array(numbered))
        families[indices] = indices[relatives]
    return families, is_repeat


def _within_a_task(members: list[Trajectory], motion_axes: list[int], starts: Array) -> tuple[Array, Array]:
    outcomes = np.array([member.success for member in members])
    lengths = np.array([len(member) for member in members])
    likeness = _Likeness(members, motion_axes)
    families, is_repeat = np.arange(len(members)), np.zeros(len(members), dtype=bool)
    for index in range(1, len(members)):
        shares = likeness.with_earlier(index)
        same_start = starts[:index] == starts[index]
        if shares.max() < SIBLING_SHARE and (starts[index] == _UNKNOWN or not same_start.any()):
            continue
        # From a start that is known to differ, it takes the very same episode to make a repeat.
        began_apart = ~same_start & (starts[:index] != _UNKNOWN) & (starts[index] != _UNKNOWN)
        length_gaps = np.abs(lengths[:index] - lengths[index])
        repeats = np.where(
            began_apart,
            (shares >= COPY_SHARE) & (length_gaps == 0),
            (shares >= REPEAT_SHARE) & (length_gaps <= SAME_LENGTH * lengths[index]),
        )
        is_repeat[index] = (repeats & (outcomes[:index] == outcomes[index])).any()
        if starts[index] != _UNKNOWN and same_start.any():
            families[index] = families[same_start.argmax()]
        else:
            closeness = shares - np.where(began_apart, REPEAT_SHARE, SIBLING_SHARE)
            if closeness.max() >= 0:
                families[index] = families[closeness.argmax()]
    return families, is_repeat


class _Likeness:
    """Compares one task's episodes by their commands, and by where those have led.

    Commands alone will not do, since a policy at full speed gives the same ones from any start.
    """

    def __init__(self, trajectories: list[Trajectory], motion_axes: list[int]) -> None:
        lengths = np.array([len(trajectory) for trajectory in trajectories])
        early = np.linspace(0, np.median(lengths) - 1, PROBES)
        late = np.linspace(early[-1], lengths.max() - 1, LATE_PROBES + 1)[1:]
        steps = np.unique(np.append(early, late).astype(int))
        probed = [
            (
                actions.take(steps, axis=0, mode="clip"),
                actions.cumsum(axis=0).take(steps, axis=0, mode="clip"),
            )
            for actions in (trajectory.actions for trajectory in trajectories)
        ]
        # Shape (episodes, 2, probes, axes): the commands, then the places.
        self._values: Array = np.array(probed)[..., motion_axes]
        sizes = np.linalg.norm(self._values, axis=-1)
        usual_command = sizes[:, 0].mean()
        self._telling = (sizes[:, 0] > MOVING * usual_command) & (steps < lengths[:, None])
        # Repeats may well lie side by side in a file, so the pairs are drawn at random.
        shuffled: Array = self._values[np.random.default_rng(0).permutation(len(lengths))]
        peer_gaps = np.linalg.norm(shuffled - np.roll(shuffled, 1, axis=0), axis=-1)
        peer_tolerance = np.array(SAME_AMONG_PEERS)[:, None] * np.median(peer_gaps, axis=0)
        self._tolerance = np.maximum(np.array(ALWAYS_THE_SAME)[:, None] * usual_command, peer_tolerance)

    def with_earlier(self, position: int) -> Array:
        """For each episode before this one, the share of telling probes at which the two are alike."""
        gaps = self._values[:position] - self._values[position]
        alike = (np.einsum("...a,...a->...", gaps, gaps) <= self._tolerance**2).all(axis=1)
        telling = self._telling[:position] | self._telling[position]
        return (alike & telling).sum(axis=1) / np.maximum(telling.sum(axis=1), 1)
