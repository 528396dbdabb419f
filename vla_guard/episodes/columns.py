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
    """The columns that were asked for.

    Attributes:
        path: The file.
        rows: Each row's number, as an editor or a spreadsheet shows it.
        values: Each column. A cell that is no number is NaN, and a text cell is an index into `labels`.
        labels: For each text column, its different texts. The first is the empty one.
    """

    path: Path
    rows: Array
    values: dict[str, Array]
    labels: dict[str, list[str]]

    def text(self, name: str, index: int) -> str:
        """A cell of a text column. It is empty if the table has no such column."""
        return self.labels[name][self.values[name][index]] if name in self.labels else ""


def read_columns(
    path: Path,
    rename: Rename,
    needed: str,
    text_columns: Collection[str] = (),
    list_columns: Collection[str] = (),
) -> Columns:
    """Read the columns that `rename` names.

    Args:
        path: A CSV or Parquet file.
        rename: Gives the name to read a column under, or None to skip it.
        needed: The columns that such a file must have, in words, for the error if it has none.
        text_columns: Those that hold text. The rest hold numbers.
        list_columns: Those whose cells may be lists of numbers, which become the columns NAME_0, NAME_1...
    """
    batches: list[dict[str, Array]] = []
    codes: dict[str, dict[str, int]] = defaultdict(lambda: {"": 0})
    rows, count = [], 0
    for batch, row_numbers in read_batches(path, rename):
        count += len(row_numbers)
        if count > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
        values: dict[str, Array] = {}
        for name, column in batch.items():
            if name in text_columns:
                values[name] = _as_codes(column, codes[name])
            elif name in list_columns and f"{name}_0" not in batch and _holds_lists(column):
                values |= _spread_lists(name, column, row_numbers, path)
            else:
                values[name] = _as_numbers(column)
        filled = np.zeros(len(row_numbers), dtype=bool)
        for name, column in values.items():
            filled |= column > 0 if name in text_columns else ~np.isnan(column)
        rows.append(row_numbers[filled])
        batches.append({name: column[filled] for name, column in values.items()})
    if not sum(map(len, rows)):
        raise InputError(f"{path} has no header that names the columns {needed}, or no rows under it.")

    joined = {}
    for name in dict.fromkeys([name for batch in batches for name in batch]):
        pieces = [batch.pop(name, np.full(len(numbers), np.nan)) for batch, numbers in zip(batches, rows)]
        joined[name] = np.concatenate(pieces)
    return Columns(path, np.concatenate(rows), joined, {name: list(known) for name, known in codes.items()})


def _as_codes(column: Any, known: dict[str, int]) -> Array:
    """Each cell's text as its number in `known`, which gains the texts that are new."""
    encoded = column.cast(pa.string()).fill_null("").dictionary_encode()
    lookup = [known.setdefault(label.strip(), len(known)) for label in encoded.dictionary.to_pylist()]
    return np.array(lookup, dtype=np.int32)[encoded.indices.to_numpy()]


def _as_numbers(column: Any) -> Array:
    try:
        numbers = column.cast(pa.float64())
    except pa.ArrowNotImplementedError:
        # Such as dates or pictures, in an extra column whose name happens to end in a number.
        return np.full(len(column), np.nan)
    except pa.ArrowInvalid:
        text = pc.utf8_trim_whitespace(column.cast(pa.string(), safe=False))
        text = pc.replace_substring(text, ",", ".")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _holds_lists(column: Any) -> bool:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return bool(pc.any(pc.match_substring_regex(column, r"^\s*[\[(]")).as_py())
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _spread_lists(name: str, column: Any, row_numbers: Array, path: Path) -> dict[str, Array]:
    """Parquet's lists, or text as Python and numpy print them: "[0.1, 0.2]" and "[0.1 0.2]"."""
    if not pa.types.is_nested(column.type):
        inside = pc.utf8_trim(column, "[]() \t\r\n")
        column = pc.split_pattern_regex(pc.if_else(pc.equal(inside, ""), None, inside), r"[\s,;]+")
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    size = int(np.median(lengths[lengths > 0])) if lengths.any() else 0
    uneven = (lengths > 0) & (lengths != size)
    if uneven.any():
        at = uneven.argmax()
        raise InputError(f"{path}, row {row_numbers[at]}: {name} has {lengths[at]} numbers, and most {size}.")
    table = np.full((len(column), size), np.nan)
    if size:
        table[lengths > 0] = _as_numbers(pc.list_flatten(column)).reshape(-1, size)
    return {f"{name}_{index}": values for index, values in enumerate(table.T)}
