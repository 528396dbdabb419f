"""Episodes from a CSV or Parquet table with a row for each step."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.step import ARM_STATE, Signals
from vla_guard.core.tasks import task_key
from vla_guard.core.wording import counted
from vla_guard.episodes.columns import Columns, read_columns
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.outcomes import YES_OR_NO
from vla_guard.episodes.record import INTERFERED, Episode, Outcome, Scene
from vla_guard.episodes.rows import SortedRows
from vla_guard.episodes.signal_columns import NUMBERED_COLUMN, POSITION_COLUMNS, find_signals

REQUIRED = ("episode", "task", "step", "action_0")
_NEEDED = "episode, task, success, step, action_0..."
_TEXT_COLUMNS = ("episode", "task", "success", "suite", "outcome", "intervention", "left_alone")
_NUMBER_COLUMNS = ("step", "task_id", "init_state", "scene_draw", *POSITION_COLUMNS, "gripper_width")
# Each cell of these may hold a whole vector, in place of the columns NAME_0, NAME_1...
_LIST_COLUMNS = ("action", "entropy", "features", *ARM_STATE)
_WHOLE_NUMBER = re.compile(r"(0|[1-9]\d{0,17})([.,]0)?")
_NEITHER = -1
# A table joined from a run's files keeps these, and they must not pass for the policy's own outcomes.
_NOT_LABELS = {outcome.value: outcome for outcome in (*INTERFERED, Outcome.CRASHED)}


def read_table(path: Path) -> Dataset:
    """Read a table's episodes. Those whose `success` is empty, or missing, are unlabelled."""
    columns = read_columns(path, _known_name, _NEEDED, _TEXT_COLUMNS, _LIST_COLUMNS)
    missing = [name for name in REQUIRED if name not in columns.values]
    if missing:
        raise InputError(f"{path} has no column {', '.join(missing)}. A table needs {_NEEDED}")
    for name in ("episode", "task"):
        filled = columns.values[name] > 0
        if not filled.all():
            raise InputError(f"{path}, row {columns.rows[filled.argmin()]}: the {name} is empty.")

    rows = SortedRows(columns, _group(columns), lambda row: columns.text("episode", row))
    success = _read_success(columns, rows)
    helped = np.maximum.reduceat(_yes_or_no(columns, rows, "intervention"), rows.starts) == 1
    left_alone = _yes_or_no(columns, rows, "left_alone")
    signals, notes = _read_signals(columns, rows)
    actions, entropy = rows.actions_and_entropy()

    episodes = []
    for index, start in enumerate(rows.starts):
        row = rows.order[start]
        suite = columns.text("suite", row).lower()
        unless_named = Outcome.ASSISTED if helped[index] else Outcome.UNLABELLED
        episode = Episode(
            name=_name(columns.text("episode", row)),
            task=columns.text("task", row),
            outcome=_NOT_LABELS.get(columns.text("outcome", row).lower(), unless_named),
            success=None,
            actions=actions[index],
            entropy=entropy[index],
            signals=signals[index],
            scene=_scene(columns, row, suite),
            suite=suite or None,
            left_alone=None if left_alone[start] == _NEITHER else bool(left_alone[start]),
        )
        episodes.append(episode.labelled(None if success[start] == _NEITHER else bool(success[start])))
    episodes.sort(key=lambda e: (isinstance(e.name, str), e.name, e.suite or "", e.key, e.scene or ()))
    _tell_apart(episodes)
    return Dataset(episodes, notes=notes)


def _known_name(header: str) -> str | None:
    known = header in (*_TEXT_COLUMNS, *_NUMBER_COLUMNS, *_LIST_COLUMNS) or NUMBERED_COLUMN.fullmatch(header)
    return header if known else None


def _group(columns: Columns) -> Array:
    """A number for each row's episode. Many tables count their episodes afresh in every task."""
    group = columns.values["episode"].astype(np.int64)
    for name in ("task", "suite", "task_id"):
        if name not in columns.values:
            continue
        values = columns.values[name]
        if name in columns.labels:
            spellings = [task_key(label) for label in columns.labels[name]]
            values = _ranks(np.array(spellings))[values]
        codes = _ranks(values)
        group = _ranks(group * (codes.max() + 1) + codes)
    return group


def _ranks(values: Array) -> Array:
    """0 for the smallest value, 1 for the next, and so on."""
    return np.searchsorted(np.unique(values), values)


def _yes_or_no(columns: Columns, rows: SortedRows, name: str) -> Array:
    """For each sorted row: 1, 0, or _NEITHER for an empty cell. Any other text is refused."""
    if name not in columns.values:
        return np.full(len(rows.order), _NEITHER, dtype=np.int8)
    texts = [label.lower() for label in columns.labels[name]]
    cells = columns.values[name][rows.order]
    rows.refuse(
        np.array([text not in (*YES_OR_NO, "", "nan") for text in texts])[cells],
        lambda at: f"{name} is {columns.text(name, rows.order[at])!r}, not 1, 0, true or false",
    )
    return np.array([YES_OR_NO.get(text, _NEITHER) for text in texts], np.int8)[cells]


def _read_success(columns: Columns, rows: SortedRows) -> Array:
    """For each sorted row: 1, 0, or _NEITHER where its episode is unlabelled."""
    success = _yes_or_no(columns, rows, "success")
    changes = rows.continues & (np.diff(success, prepend=0) != 0)
    rows.refuse(
        changes, lambda at: "success changes within the episode; every row must give its final outcome"
    )
    return success


def _read_signals(columns: Columns, rows: SortedRows) -> tuple[list[Signals], list[str]]:
    """Each episode's signals, and notes. An episode has a signal only if every one of its steps does."""
    signals: list[Signals] = [{} for _ in rows.starts]
    notes = []
    for signal, names in find_signals(columns.values).items():
        with_gaps = 0
        for episode_signals, table in zip(signals, rows.split(names)):
            measured = np.isfinite(table)
            if measured.all():
                episode_signals[signal] = table
            elif measured.any():
                with_gaps += 1
        if with_gaps and signal in ARM_STATE:
            notes.append(
                f"{columns.path}: left out {signal} in {counted(with_gaps, 'episode')} where it has gaps."
            )
    return signals, notes


def _name(text: str) -> str | int:
    """An episode's name, as a number if it is one. Leading zeros make it text."""
    number = _WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text


def _scene(columns: Columns, row: int, suite: str) -> Scene | None:
    task_id, init_state, draw = (
        columns.values[name][row] if name in columns.values else np.nan for name in Scene._fields[1:]
    )
    if not np.isfinite(init_state):
        return None
    # Such an episode cannot be replayed, but its start still tells it from a repeat.
    if not np.isfinite(task_id):
        suite, task_id = "", 0
    # In the official protocol, an episode's draw is its initial state's number.
    return Scene(suite, int(task_id), int(init_state), int(draw if np.isfinite(draw) else init_state))


def _tell_apart(episodes: list[Episode]) -> None:
    """Number the episodes that share a name: 3.1, 3.2 and so on."""
    uses = Counter(episode.name for episode in episodes)
    seen = Counter[str | int]()
    for episode in episodes:
        if uses[episode.name] > 1:
            seen[episode.name] += 1
            episode.name = f"{episode.name}.{seen[episode.name]}"
