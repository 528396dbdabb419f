"""A CSV or Parquet file as Arrow batches under tidy column names, however the file was saved."""

import csv
import mmap
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

MAX_LINES_ABOVE_HEADER, MAX_LINE = 50, 1 << 17
SEPARATORS = ",;\t|"
_GIT_LFS_POINTER = b"version https://git-lfs"
_BLANK_ROW = re.compile(rf"\n[ {SEPARATORS}]+(?=[\r\n]|\Z)".encode())

# From a header as the file has it to the name to read that column under, or None to skip it.
Rename = Callable[[str], str | None]
# Columns by name, and the numbers of their rows as an editor or a spreadsheet shows them.
Batch = tuple[dict[str, pa.Array], Array]


def check_downloaded(path: Path) -> None:
    """Refuse the small file that a clone without Git LFS has in place of a large one."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_GIT_LFS_POINTER)) == _GIT_LFS_POINTER:
                raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull` in its repository.")


def read_batches(path: Path, rename: Rename) -> Iterator[Batch]:
    """The columns that `rename` names, some rows at a time. A text file with none of them gives nothing."""
    check_downloaded(path)
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    try:
        yield from (_parquet_batches if is_parquet else _csv_batches)(path, rename)
    except (pa.ArrowException, OSError, csv.Error) as error:
        if "UTF8" in str(error):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        raise InputError(f"{path} cannot be read: {str(error)[:300]}") from error


def _choose(path: Path, headers: list[str], rename: Rename) -> dict[str, int]:
    """The place among `headers` of each column that is read."""
    chosen: dict[str, int] = {}
    for index, header in enumerate(headers):
        tidy = re.sub(r"[\s-]+", "_", header.strip().lower())
        name = rename(tidy)
        if name:
            if name in chosen:
                raise InputError(f"{path} has two columns named {header.strip()}.")
            chosen[name] = index
    return chosen


def _parquet_batches(path: Path, rename: Rename) -> Iterator[Batch]:
    with pq.ParquetFile(path) as file:
        headers = file.schema_arrow.names
        chosen = {name: headers[index] for name, index in _choose(path, headers, rename).items()}
        first = 1
        for batch in file.iter_batches(columns=list(chosen.values())):
            yield {name: batch[header] for name, header in chosen.items()}, first + np.arange(len(batch))
            first += len(batch)


def _find_header(path: Path, rename: Rename) -> tuple[int, str, list[str]] | None:
    """The line with the most known column names: its number, its separator and its cells."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE), ""), MAX_LINES_ABOVE_HEADER))
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is neither Parquet nor UTF-8 text. Save it as CSV UTF-8 or as Parquet.")
    best, found = 0, None
    for number, line in enumerate(lines, start=1):
        for separator in filter(line.__contains__, SEPARATORS):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            known = len(_choose(path, cells, rename))
            if known > best:
                best, found = known, (number, separator, cells)
        if best > 3:
            break
    return found


def _csv_batches(path: Path, rename: Rename) -> Iterator[Batch]:
    header = _find_header(path, rename)
    if header is None:
        return
    header_line, separator, headers = header
    chosen = {name: str(index) for name, index in _choose(path, headers, rename).items()}
    names = [str(index) for index in range(len(headers))]
    with pyarrow.csv.open_csv(
        _with_blank_rows_emptied(path),
        # Rows have numbers only when one thread reads them.
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=1 << 22, skip_rows=header_line, column_names=names
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            include_columns=list(chosen.values()), column_types=dict.fromkeys(names, pa.string())
        ),
    ) as reader:
        first = header_line + 1
        for batch in reader:
            yield {name: batch[index] for name, index in chosen.items()}, first + np.arange(len(batch))
            first += len(batch)


def _with_blank_rows_emptied(path: Path) -> Any:
    """Arrow takes an empty line, but not one with only spaces or too few separators.

    It is handed no Python callback or buffer: its threads free those late, and abort an exiting process.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not _BLANK_ROW.search(content):
            return path
        cleaned = pa.BufferOutputStream()
        cleaned.write(_BLANK_ROW.sub(b"\n", content))
    return pa.BufferReader(cleaned.getvalue())
