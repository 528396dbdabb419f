"""Puts a table's rows in order, and refuses any that would make a score wrong."""

from collections.abc import Callable
from itertools import count, takewhile
from typing import NoReturn

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF
from vla_guard.core.step import LARGEST_VALUE, LOWEST_ENTROPY
from vla_guard.episodes.columns import Columns
from vla_guard.episodes.signal_columns import NUMBERED_COLUMN


class SortedRows:
    """A table's rows, sorted by episode and then by step.

    Args:
        columns: The table.
        group: For each row, a number that the rows of one episode share.
        name: Gives the name of a row's episode, for errors.

    Attributes:
        order: The table's row at each sorted place.
        continues: For each sorted row, whether it is of the same episode as the one before.
        starts: The sorted place of each episode's first row.
    """

    def __init__(self, columns: Columns, group: Array, name: Callable[[int], str]) -> None:
        self._columns, self._name = columns, name
        steps = columns.values["step"]
        self.order = np.lexsort((steps, group))
        steps = steps[self.order]
        self.continues = np.diff(group[self.order], prepend=-1) == 0
        self.starts = np.flatnonzero(~self.continues)
        self.refuse(
            ~np.isfinite(steps) | (steps != np.rint(steps)), lambda at: "the step is not a whole number"
        )
        stride = np.diff(steps, prepend=0)
        self.refuse(self.continues & (stride == 0), lambda at: f"step {steps[at]:.0f} appears twice")
        self.refuse(
            self.continues & (stride > 1),
            lambda at: f"a gap: step {steps[at]:.0f} follows step {steps[at - 1]:.0f}",
        )
        self.refuse(
            ~self.continues & (steps != steps.min()),
            lambda at: (
                f"a gap: it starts at step {steps[at]:.0f} and others at step {steps.min():.0f}. "
                "Rows are missing, or its task changes part of the way through"
            ),
        )

    def refuse(self, wrong: Array, cause: Callable[[int], str]) -> None:
        """Raise for the first sorted row where `wrong` is set."""
        if wrong.any():
            at = int(wrong.argmax())
            row = self.order[at]
            place = f"{self._columns.path}, episode {self._name(row)}, row {self._columns.rows[row]}"
            raise InputError(f"{place}: {cause(at)}.")

    def actions_and_entropy(self) -> tuple[list[Array], list[Array | None]]:
        """Each episode's arrays. An episode whose entropy cells are all empty has no entropies."""
        action_names, entropy_names = self._numbered("action"), self._numbered("entropy")
        has_entropy = np.zeros(len(self.starts), dtype=bool)
        for name in entropy_names:
            filled = ~np.isnan(self._columns.values[name][self.order])
            has_entropy |= np.logical_or.reduceat(filled, self.starts)
        for name in action_names:
            self._check_range(name, -LARGEST_VALUE)
        actions = self.split(action_names)
        if not has_entropy.any():
            return actions, [None] * len(actions)
        if len(entropy_names) != len(action_names):
            self._fail(f"has {len(action_names)} action columns but {len(entropy_names)} entropy columns")
        expected = np.repeat(has_entropy, np.diff(self.starts, append=len(self.order)))
        for name in entropy_names:
            self._check_range(name, LOWEST_ENTROPY, expected)
        return actions, [table if has else None for table, has in zip(self.split(entropy_names), has_entropy)]

    def split(self, names: list[str]) -> list[Array]:
        """The columns side by side, as an array for each episode. They are taken out of the table."""
        table = np.empty((len(self.order), len(names)))
        for index, name in enumerate(names):
            table[:, index] = self._columns.values.pop(name)[self.order]
        return np.split(table, self.starts[1:])

    def _check_range(self, name: str, lowest: float, expected: Array | bool = True) -> None:
        values = self._columns.values[name][self.order]
        self.refuse(np.isnan(values) & expected, lambda at: f"{name} is empty, NaN or not a number")
        self.refuse(
            (values < lowest) | (values > LARGEST_VALUE), lambda at: f"{name} cannot be {values[at]:g}"
        )

    def _numbered(self, prefix: str) -> list[str]:
        matches = filter(None, map(NUMBERED_COLUMN.fullmatch, self._columns.values))
        present = {match[0] for match in matches if match[1] == prefix}
        names = list(takewhile(present.__contains__, (f"{prefix}_{index}" for index in count())))
        if len(names) < len(present):
            self._fail(f"has no column {prefix}_{len(names)}, but has later ones")
        if len(names) > MAX_DOF:
            self._fail(f"has more than {MAX_DOF} {prefix} columns")
        return names

    def _fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self._columns.path} {cause}.")
