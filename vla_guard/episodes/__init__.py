"""Episodes: the record, a run's folder, and importers for users' own files."""

from pathlib import Path

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.episodes.record import Dataset, Episode, Outcome, Scene
from vla_guard.episodes.run_folder import RUN_FILE, read_run
from vla_guard.episodes.safe import read_safe_folder
from vla_guard.episodes.table import read_table
from vla_guard.gripper import find_open_value, to_signed

__all__ = ["Data", "Dataset", "Episode", "Outcome", "Scene", "as_dataset", "read_episodes"]

Data = Dataset | str | Path


def read_episodes(*paths: str | Path) -> Dataset:
    """Read and join run folders, folders of SAFE's CSV files, and CSV or Parquet tables."""
    if len({Path(path).resolve() for path in paths}) != len(paths) or not paths:
        raise InputError("Name one or more data sets, each once.")
    parts = [_sign_gripper(_read(Path(path)), path) for path in paths]
    episodes = [episode for part in parts for episode in part.episodes]
    sizes = sorted({episode.dof for episode in episodes if len(episode)})
    if len(sizes) > 1:
        raise InputError(f"These episodes do not all have the same number of axes: {sizes}.")
    first = parts[0]
    return Dataset(
        episodes,
        model=first.model if all(part.model == first.model for part in parts) else None,
        entropy_from_safe=any(part.entropy_from_safe for part in parts),
        gripper_open=first.gripper_open if all(p.gripper_open == first.gripper_open for p in parts) else -1,
        notes=[note for part in parts for note in part.notes],
    )


def as_dataset(data: Data) -> Dataset:
    return data if isinstance(data, Dataset) else read_episodes(data)


def _read(path: Path) -> Dataset:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Record episodes with `vla-guard run`.")
    if not path.is_dir():
        return read_table(path)
    return read_run(path) if (path / RUN_FILE).exists() else read_safe_folder(path)


def _sign_gripper(data: Dataset, source: str | Path) -> Dataset:
    grips = [episode.actions[:, -1] for episode in data.episodes if len(episode)]
    if not grips or data.gripper_open is not None:
        return data
    data.gripper_open = find_open_value(grips)
    if data.gripper_open in (0, 1):
        for grip in grips:
            grip[:] = to_signed(grip, data.gripper_open)
        data.notes.append(
            f"{source}: the gripper is given as 0/1. {data.gripper_open} was read as open, "
            "and converted to -1 open, +1 closed."
        )
    elif all(np.all(grip >= 0) for grip in grips):
        data.notes.append(f"{source}: the last axis is never negative, so no gripper flips are counted.")
    return data
