"""A person's demonstrations as routes. They show where a task goes, but not how fast the policy does it."""

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace, default_space
from vla_guard.core.step import Trajectory
from vla_guard.episodes import Data, as_dataset


def read_demonstrations(data: Data, space: ActionSpace) -> list[Trajectory]:
    """The successful episodes of `data`, whose actions must move the arm as those of `space` do."""
    dataset = as_dataset(data, None if space == default_space(space.dof) else space, outcomes="success")
    if not dataset.action_space.moves_like(space):
        raise InputError(
            f"The demonstrations' actions, {dataset.action_space}, are not of the rollouts' kind, {space}."
        )
    successes = [episode for episode in dataset.unaided() if episode.success and len(episode) > 1]
    if not successes:
        raise InputError("None of the demonstrations is a success.")
    return dataset.trajectories(successes)


def retimed(demonstration: Trajectory, steps: int, space: ActionSpace) -> Trajectory:
    """The same route, taken in `steps` steps."""
    edges = np.linspace(0, len(demonstration), steps + 1)
    nearest = edges[:-1].astype(int)
    actions = demonstration.actions[nearest]
    for axis in space.motion_axes:
        travelled = np.append(0, demonstration.actions[:, axis].cumsum())
        actions[:, axis] = np.diff(np.interp(edges, np.arange(len(travelled)), travelled))
    signals = {name: rows[nearest] for name, rows in demonstration.signals.items()}
    return Trajectory(demonstration.task, True, actions, None, signals)
