"""The rows of a LeRobot data set's Parquet files, as arrays for each episode."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.wording import counted
from vla_guard.episodes.batches import check_downloaded
from vla_guard.episodes.columns import MAX_ROWS

# One episode's columns. Numbers have shape (steps, size), and text (steps,).
Frames = dict[str, Array]

_EPISODE_FILE = re.compile(r"episode_(\d+)")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# A chunk of actions, or a pose for each of two hands, is a list of lists.
_MAX_NESTING = 3


def read_frames(root: Path, wanted: Callable[[str], bool]) -> tuple[dict[int, Frames], list[str]]:
    """The episodes that are on disk, by index, and notes on files that could not be read.

    The files are found by looking, not from `meta/`, since a download may hold any part of them.

    Args:
        wanted: Whether a column is read. Pictures are most of a file, and are never decoded.
    """
    pieces: dict[int, list[Frames]] = defaultdict(list)
    unreadable, rows = [], 0
    for path in sorted(root.glob("data/**/[!.]*.parquet")):
        try:
            with pq.ParquetFile(path) as file:
                rows += file.metadata.num_rows
                if rows > MAX_ROWS:
                    raise InputError(f"{root} has more than {MAX_ROWS:,} frames. Use a part of its files.")
                names = file.schema_arrow.names
                table = file.read([n for n in names if wanted(n) or n in ("episode_index", "frame_index")])
        except (pa.ArrowException, OSError):
            unreadable.append(path)
            continue
        for index, frames in _split(table, path).items():
            pieces[index].append(frames)

    notes = [_describe_unreadable(unreadable)] if unreadable else []
    if not pieces:
        raise InputError(" ".join([f"{root} has no frames in data/**/*.parquet.", *notes]))
    return {index: _join(pieces[index], f"{root}, episode {index}") for index in sorted(pieces)}, notes


def _split(table: pa.Table, path: Path) -> dict[int, Frames]:
    """One file's rows, by episode."""
    if not len(table):
        return {}
    columns = {}
    for name in table.column_names:
        values = _as_array(table[name].combine_chunks(), f"{path}: {name}")
        if values is not None:
            columns[name] = values
    # LeRobot finds a v2 episode by its file's name, and sets merged by hand keep stale indices inside.
    named = _EPISODE_FILE.fullmatch(path.stem)
    if named:
        return {int(named[1]): columns}
    indices = columns.get("episode_index")
    if indices is None or indices.dtype == object or not np.isfinite(indices).all():
        raise InputError(f"{path} does not give an episode_index for every frame.")
    order = np.argsort(indices[:, 0], kind="stable")
    episodes, starts = np.unique(indices[order, 0], return_index=True)
    return {
        int(episode): {name: values[rows] for name, values in columns.items()}
        for episode, rows in zip(episodes, np.split(order, starts[1:]))
    }


def _as_array(column: pa.Array, where: str) -> Array | None:
    """Text as shape (rows,), numbers as (rows, size) with NaN for empty cells, and anything else as None."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.fill_null("").to_numpy(zero_copy_only=False)
    filled = column.is_valid().to_numpy(zero_copy_only=False)
    values = column.drop_null()
    for _ in range(_MAX_NESTING):
        if isinstance(values.type, pa.BaseExtensionType):
            values = values.storage
        if isinstance(values.type, _LISTS):
            if len(pc.unique(pc.list_value_length(values))) > 1:
                raise InputError(f"{where} does not have the same size in every frame.")
            values = values.flatten()
    is_number = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
    if not len(values) or not (is_number or pa.types.is_boolean(values.type)):
        return None
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).reshape(filled.sum(), -1)
    table = np.full((len(column), numbers.shape[1]), np.nan)
    table[filled] = numbers
    return table


def _join(pieces: list[Frames], where: str) -> Frames:
    """One episode's rows from all the files that hold some, in the order of their frames."""
    if len({tuple((name, rows.shape[1:]) for name, rows in sorted(piece.items())) for piece in pieces}) > 1:
        raise InputError(f"{where} is spread over files with different columns.")
    frames = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    if "frame_index" not in frames:
        return frames
    steps = frames["frame_index"].reshape(len(frames["frame_index"]), -1)[:, 0]
    if len(np.unique(steps)) < len(steps):
        raise InputError(f"{where} has a frame twice. Are two recordings mixed in its data folder?")
    order = np.argsort(steps)
    return {name: values[order] for name, values in frames.items()}


def _describe_unreadable(paths: list[Path]) -> str:
    try:
        check_downloaded(paths[0])
        cause = f"{paths[0].name} is damaged, or its recording or download did not finish."
    except InputError as error:
        cause = str(error)
    return f"{counted(len(paths), 'data file')} could not be read. {cause}"
