"""From whatever the user names to one data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import SAFE_ENTROPY_DIFFERS
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.lerobot import Outcomes, is_lerobot, read_lerobot
from vla_guard.episodes.lerobot.outcomes import names_episodes
from vla_guard.episodes.record import INTERFERED, has_entropy, settle_left_alone
from vla_guard.episodes.run_folder import RUN_FILE, read_run
from vla_guard.episodes.safe import read_safe_folder
from vla_guard.episodes.table import read_table

# Wherever episodes are taken.
Data = Dataset | str | Path | Sequence[str | Path]


def read_episodes(
    *paths: str | Path, space: SpaceLike | None = None, outcomes: Outcomes | None = None
) -> Dataset:
    """Read and join run folders, LeRobot data sets, folders of SAFE's CSV files, and CSV or Parquet tables.

    Args:
        paths: One or more.
        space: What the actions mean, for data that does not say.
        outcomes: How a LeRobot data set's episodes ended. "success" or "failure" holds for all whose
            outcome is not recorded. "failed=3,7-9", "succeeded=0-2", a mapping from episode index to True
            or False, or a CSV file with the columns episode and success, overrules what is recorded.
    """
    if not paths or len({Path(path).resolve() for path in paths}) != len(paths):
        raise InputError("Name one or more data sets, each once.")
    if names_episodes(outcomes) and sum(is_lerobot(Path(path)) for path in paths) != 1:
        raise InputError(
            "Outcomes other than success or failure go by episode index, so they need exactly one LeRobot "
            "data set. With several, give each its own meta/outcomes.csv."
        )
    declared = as_space(space)
    parts = [_settled(_read(Path(path), declared, outcomes).in_space(declared), path) for path in paths]
    return parts[0] if len(parts) == 1 else _join(parts)


def as_dataset(data: Data, space: SpaceLike | None = None, outcomes: Outcomes | None = None) -> Dataset:
    """`data` itself, or what its path or paths hold. The other arguments are those of `read_episodes`."""
    if isinstance(data, Dataset):
        return data.in_space(as_space(space))
    paths = [data] if isinstance(data, str | Path) else data
    return read_episodes(*paths, space=space, outcomes=outcomes)


def _read(path: Path, space: ActionSpace | None, outcomes: Outcomes | None) -> Dataset:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Record episodes with `vla-guard run`.")
    if not path.is_dir():
        return read_table(path)
    if is_lerobot(path):
        return read_lerobot(path, space, outcomes)
    return read_run(path) if (path / RUN_FILE).exists() else read_safe_folder(path)


def _settled(data: Dataset, source: str | Path) -> Dataset:
    """Decide what only one recording as a whole can show, before it is joined with others."""
    for episode, left_alone in zip(data.episodes, settle_left_alone(data.episodes)):
        episode.left_alone = left_alone and episode.outcome not in INTERFERED
        episode.source = Path(source)
    sizes = sorted({episode.dof for episode in data.episodes if len(episode)})
    if len(sizes) > 1:
        raise InputError(f"The episodes of {source} do not all have the same number of axes: {sizes}.")
    return data


def _join(parts: list[Dataset]) -> Dataset:
    notes = [note for part in parts for note in part.notes]
    spaces = [part.space for part in parts if part.space]
    if len({space.dof for space in spaces}) > 1:
        sizes = sorted({space.dof for space in spaces})
        raise InputError(f"These episodes do not all have the same number of axes: {sizes}.")
    space = spaces[0] if spaces else None
    if space:
        parts = [part.in_space(space) for part in parts]

    with_entropy = [part for part in parts if has_entropy(part.unaided())]
    if len({part.entropy_from_safe for part in with_entropy}) > 1:
        parts = [part.without_entropy() if part.entropy_from_safe else part for part in parts]
        notes.append(f"The entropies in SAFE's files are left out. {SAFE_ENTROPY_DIFFERS}")
    chunk_steps = {part.chunk_steps for part in parts} - {None}
    if len(chunk_steps) > 1:
        raise InputError("These recordings executed different numbers of actions of each chunk.")
    rates = sorted({part.control_rate for part in parts if part.control_rate})
    if len(rates) > 1:
        shown = " and ".join(f"{rate:g}" for rate in rates)
        notes.append(f"These episodes were recorded at {shown} steps a second. A guard holds for one rate.")

    episodes = [episode for part in parts for episode in part.episodes]
    checkpoints = sorted({e.model.checkpoint for e in episodes if e.model and e.model.checkpoint})
    if len(checkpoints) > 1:
        notes.append(f"These episodes come from {len(checkpoints)} checkpoints: {', '.join(checkpoints)}.")
    return replace(
        parts[0],
        episodes=episodes,
        space=space,
        entropy_from_safe=any(part.entropy_from_safe for part in parts),
        chunk_steps=next(iter(chunk_steps), None),
        notes=notes,
        control_rate=rates[0] if len(rates) == 1 else None,
    )
