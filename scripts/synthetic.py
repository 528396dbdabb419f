"""Made-up episodes, for tests and timings. No figure from them says anything about a policy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, Outcome


def make_episode(
    rng: np.random.Generator, name: int, task: int, success: bool, limit: int, dof: int = 7
) -> Episode:
    """A success follows its task's curve. A failure dithers, unsure, from a third of the way to the limit."""
    length = int(limit * rng.uniform(0.4, 0.7)) if success else limit
    progress = np.arange(length)[:, None] / (length if success else 0.55 * limit)
    actions = 0.5 * np.sin(4 * progress + task + np.arange(dof)) + rng.normal(0, 0.1, (length, dof))
    actions[:, -1] = np.where(progress[:, 0] > 0.4, 1, -1)
    entropy = rng.gamma(2, 0.2 * rng.uniform(0.6, 1.4), (length, dof))
    if not success:
        lost = np.arange(length) > limit * rng.uniform(0.2, 0.4)
        actions[lost, :3] = rng.normal(0, 0.2, actions[lost, :3].shape)
        entropy[lost, rng.integers(dof)] *= 1.5
    outcome = Outcome.SUCCESS if success else Outcome.FAILURE
    return Episode(name, f"move thing {task}", outcome, success, actions.round(5), entropy.round(5))


def make_dataset(count: int, limit: int = 80, tasks: int = 4, seed: int = 0, dof: int = 7) -> Dataset:
    """A quarter of each task's episodes fail."""
    rng = np.random.default_rng(seed)
    episodes = [make_episode(rng, n, n % tasks, n // tasks % 4 != 3, limit, dof) for n in range(count)]
    return Dataset(episodes)


def with_state(data: Dataset) -> Dataset:
    """`data` with the hand's position and the gripper's width. Every failure closes on nothing."""

    def measured(episode: Episode) -> Episode:
        moves = np.vstack([np.zeros(3), episode.actions[:-1, :3]])
        was_closed = np.append(False, episode.actions[:-1, -1] > 0)
        width = np.where(was_closed, 0.04 if episode.success else 0.001, 0.08)
        return replace(
            episode, signals={"position": 0.01 * moves.cumsum(axis=0), "gripper_width": width[:, None]}
        )

    return replace(data, episodes=[measured(episode) for episode in data.episodes])


def as_table(episodes: Sequence[Episode]) -> pa.Table:
    lengths = [len(episode) for episode in episodes]
    columns = {
        "episode": np.repeat([episode.name for episode in episodes], lengths),
        "task": pa.array([episode.task for episode in episodes]).take(
            np.repeat(np.arange(len(episodes)), lengths)
        ),
        "success": np.repeat([int(bool(episode.success)) for episode in episodes], lengths),
        "step": np.concatenate([np.arange(length) for length in lengths]),
    }
    for prefix, field in (("action", "actions"), ("entropy", "entropy")):
        if getattr(episodes[0], field) is not None:
            values = np.concatenate([getattr(episode, field) for episode in episodes])
            columns |= {f"{prefix}_{axis}": column for axis, column in enumerate(values.T)}
    return pa.table(columns)


def write_csv(episodes: Sequence[Episode], path: Path) -> Path:
    pyarrow.csv.write_csv(as_table(episodes), path)
    return path
