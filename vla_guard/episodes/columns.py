"""A table's columns as arrays, with empty rows dropped and decimal commas understood."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.batches import Rename, read_batches

MAX_ROWS = 20_000_000
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass
class Columns:
    """A cell that is no number is NaN. A text column holds indices into its entry in `labels`."""

    path: Path
    rows: Array
    values: dict[str, Array]
    labels: dict[str, list[str]]

    def text(self, name: str, index: int) -> str:
        return self.labels[name][self.values[name][index]]


def read_columns(path: Path, rename: Rename, text_columns: Collection[str] = ()) -> Columns:
    pieces: dict[str, list[Array]] = defaultdict(list)
    codes: dict[str, dict[str, int]] = defaultdict(lambda: {"": 0})
    rows, count = [], 0
    for batch, numbers in read_batches(path, rename):
        if (count := count + len(numbers)) > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
        values = {
            name: _as_codes(column, codes[name]) if name in text_columns else _as_numbers(column)
            for name, column in batch.items()
        }
        filled = np.zeros(len(numbers), dtype=bool)
        for name, column in values.items():
            filled |= column > 0 if name in text_columns else ~np.isnan(column)
        rows.append(numbers[filled])
        for name, column in values.items():
            pieces[name].append(column[filled])
    if not sum(map(len, rows)):
        raise InputError(f"{path} has no rows of episode data (episode, task, success, step, action_0...).")
    joined = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    return Columns(path, np.concatenate(rows), joined, {name: list(known) for name, known in codes.items()})


def _as_codes(column: Any, known: dict[str, int]) -> Array:
    encoded = column.cast(pa.string()).fill_null("").dictionary_encode()
    lookup = [known.setdefault(label.strip(), len(known)) for label in encoded.dictionary.to_pylist()]
    return np.array(lookup, dtype=np.int32)[encoded.indices.to_numpy()]


def _as_numbers(column: Any) -> Array:
    try:
        numbers = column.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), ",", ".")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)
