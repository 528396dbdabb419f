"""From whatever the user names to one data set."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from vla_guard.core.actions import CLOSED, OPEN
from vla_guard.core.errors import InputError
from vla_guard.core.provenance import SAFE_ENTROPY_DIFFERS
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.episodes.dataset import HOW_TO_LABEL, Dataset
from vla_guard.episodes.lerobot import State, find_data_sets, read_lerobot
from vla_guard.episodes.outcomes import (
    RUN_OUTCOMES_FILE,
    Outcomes,
    names_episodes,
    with_outcomes,
    with_own_outcomes,
)
from vla_guard.episodes.record import INTERFERED, has_entropy, settle_left_alone
from vla_guard.episodes.run_folder import RUN_FILE, read_run
from vla_guard.episodes.safe import read_safe_folder
from vla_guard.episodes.table import read_table

# Wherever episodes are taken.
Data = Dataset | str | Path | Sequence[str | Path]


def read_episodes(
    *paths: str | Path,
    space: SpaceLike | None = None,
    outcomes: Outcomes | None = None,
    state: State | None = None,
) -> Dataset:
    """Read and join run folders, LeRobot data sets, folders of SAFE's CSV files, and CSV or Parquet tables.

    Args:
        paths: One or more files or folders.
        space: What the actions mean, for data that does not say: an `ActionSpace`, a preset or a file.
        outcomes: How the episodes ended. "success" or "failure" labels all that have no label.
            "failed=3,7-9" or "succeeded=0-2" labels those episodes, and the unlabelled rest the other way.
            A mapping to True or False, or a CSV file with the columns episode and success, labels those
            that it lists. Episodes go by name or number.
        state: How a LeRobot data set's state vector is laid out, if its axes' names do not say:
            "libero", "joints", or "none" to leave it out.

    Returns:
        The episodes, in the order of `paths`. Show its `notes` to the user.

    Raises:
        InputError: If a file cannot be read, or does not say what its actions mean or how any episode ended.
    """
    if not paths or len({Path(path).resolve() for path in paths}) != len(paths):
        raise InputError("Name one or more data sets, each once.")
    if state not in (None, *get_args(State)):
        raise InputError(f"state must be one of {', '.join(get_args(State))}, not {state!r}.")
    declared = as_space(space)
    sources = {Path(path): _read(Path(path), declared, state).in_space(declared) for path in paths}
    for path in _to_label(sources, outcomes):
        sources[path] = with_outcomes(sources[path], outcomes)
    parts = [_settled(data, path) for path, data in sources.items()]
    return parts[0] if len(parts) == 1 else _join(parts)


def as_dataset(data: Data, space: SpaceLike | None = None, outcomes: Outcomes | None = None) -> Dataset:
    """`data` itself, or what its path or paths hold. The other arguments are those of `read_episodes`."""
    if isinstance(data, Dataset):
        return with_outcomes(data.in_space(as_space(space)), outcomes)
    paths = [data] if isinstance(data, str | Path) else data
    return read_episodes(*paths, space=space, outcomes=outcomes)


def _read(path: Path, space: ActionSpace | None, state: State | None) -> Dataset:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Record episodes with `vla-guard run`.")
    if not path.is_dir():
        return read_table(path)
    if (path / RUN_FILE).exists():
        return with_own_outcomes(read_run(path), path / RUN_OUTCOMES_FILE)
    roots = find_data_sets(path)
    if not roots:
        return read_safe_folder(path)
    data = (
        read_lerobot(path, space, state) if roots == [path] else _read_evaluation(path, roots, space, state)
    )
    return replace(data, notes=[f"{path}: {note}" for note in dict.fromkeys(data.notes)])


def _read_evaluation(
    path: Path, roots: list[Path], space: ActionSpace | None, state: State | None
) -> Dataset:
    """The data sets of one `lerobot-eval`. Each counts from 0, so episodes are named after their folders."""
    parts = []
    for root in roots:
        # An environment may give no instruction, and then only its folder tells its task from the others.
        task = next(
            name for name in reversed(root.resolve().parts) if not re.fullmatch(r"(batch|env)_\d+", name)
        )
        part = read_lerobot(root, space, state, unnamed_task=task)
        for episode in part.episodes:
            episode.name = "-".join([*root.relative_to(path).parts, str(episode.name)])
        parts.append(part)
    return _join(parts)


def _to_label(sources: dict[Path, Dataset], outcomes: Outcomes | None) -> list[Path]:
    """The sources that `outcomes` is meant for. Names and numbers can be those of one only."""
    if len(sources) == 1 or not names_episodes(outcomes):
        return list(sources)
    unlabelled = [path for path, data in sources.items() if data.unlabelled()]
    if len(unlabelled) != 1:
        raise InputError(
            "Outcomes that name episodes can label one data set only. With several, keep each one's in a "
            f"file: {RUN_OUTCOMES_FILE} in a run's folder, or meta/outcomes.csv in a LeRobot data set."
        )
    return unlabelled


def _settled(data: Dataset, source: Path) -> Dataset:
    """Decide what only one recording as a whole can show, before it is joined with others."""
    for episode, left_alone in zip(data.episodes, settle_left_alone(data.episodes)):
        episode.left_alone = left_alone and episode.outcome not in INTERFERED
        episode.source = source
    sizes = sorted({episode.dof for episode in data.episodes if len(episode)})
    if len(sizes) > 1:
        raise InputError(f"The episodes of {source} do not all have the same number of axes: {sizes}.")

    if data.unlabelled():
        # A run waits for its labels. Any other source is unlikely to get them unasked.
        if len(data.unlabelled()) == len(data.episodes) and not (source / RUN_FILE).exists():
            raise InputError(
                f"{source} has no column success that says how its episodes ended. {HOW_TO_LABEL}"
            )
        data.notes.append(f"{source}: {data.describe_unlabelled()}")
    if data.space is None and sizes and _begins_closed(data):
        data.notes.append(
            f"{source}: episodes begin with the gripper at +1, which is read as closed. "
            "--space can say otherwise."
        )
    return data


def _begins_closed(data: Dataset) -> bool:
    """Whether undeclared episodes nearly all begin with a closed gripper, and open it later."""
    grips = [episode.actions[:, -1] for episode in data.episodes if len(episode)]
    share_closed = np.mean([commands[0] == CLOSED for commands in grips])
    return bool(share_closed > 0.9) and any(OPEN in commands for commands in grips)


def _join(parts: list[Dataset]) -> Dataset:
    """Several recordings as one, in the first action space that any of them declares."""
    notes = [note for part in parts for note in part.notes]
    sizes = sorted({episode.dof for part in parts for episode in part.episodes if len(episode)})
    if len(sizes) > 1:
        raise InputError(f"These episodes do not all have the same number of axes: {sizes}.")
    space = next((part.space for part in parts if part.space), None)
    if space:
        parts = [part.converted_to(space) if any(map(len, part.episodes)) else part for part in parts]

    with_entropy = [part for part in parts if has_entropy(part.unaided())]
    if len({part.entropy_from_safe for part in with_entropy}) > 1:
        parts = [part.without_entropy() if part.entropy_from_safe else part for part in parts]
        notes.append(f"The entropies in SAFE's files are left out. {SAFE_ENTROPY_DIFFERS}")
    chunk_steps = {part.chunk_steps for part in parts} - {None}
    if len(chunk_steps) > 1:
        shown = " and ".join(map(str, chunk_steps))
        raise InputError(f"These recordings executed {shown} actions of each chunk. Read them apart.")
    rates = sorted({part.control_rate for part in parts if part.control_rate})
    if len(rates) > 1:
        shown = " and ".join(f"{rate:g}" for rate in rates)
        notes.append(f"These episodes were recorded at {shown} steps a second. A guard holds for one rate.")

    episodes = [episode for part in parts for episode in part.episodes]
    checkpoints = sorted({e.model.checkpoint for e in episodes if e.model and e.model.checkpoint})
    if len(checkpoints) > 1:
        notes.append(f"These episodes come from {len(checkpoints)} checkpoints: {', '.join(checkpoints)}.")
    return Dataset(
        episodes,
        space,
        entropy_from_safe=any(part.entropy_from_safe for part in parts),
        chunk_steps=next(iter(chunk_steps), None),
        notes=notes,
        control_rate=rates[0] if len(rates) == 1 else None,
    )
