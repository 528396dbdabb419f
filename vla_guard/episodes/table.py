"""Episodes from a CSV or Parquet table with a row for each step."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.columns import Columns, read_columns
from vla_guard.episodes.record import Dataset, Episode, Outcome, Scene
from vla_guard.episodes.steps import Steps
from vla_guard.scoring import task_key

REQUIRED = ("episode", "task", "success", "step", "action_0")
POSITION = ["eef_x", "eef_y", "eef_z"]
_TEXT = ("episode", "task", "success", "suite", "outcome")
_KNOWN = re.compile(rf"{'|'.join(_TEXT)}|step|task_id|init_state|scene_draw|eef_[xyz]|(action|entropy)_\d+")
_WHOLE_NUMBER = re.compile(r"(0|[1-9]\d{0,17})([.,]0)?")
_SUCCESS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "success"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "failure"), 0),
}
# A table joined from a run's files keeps these, and they must not pass for the policy's own outcomes.
_NOT_LABELS = {outcome.value: outcome for outcome in (Outcome.STOPPED, Outcome.ASSISTED, Outcome.CRASHED)}


def read_table(path: Path) -> Dataset:
    columns = read_columns(path, lambda header: header if _KNOWN.fullmatch(header) else None, _TEXT)
    if missing := [name for name in REQUIRED if name not in columns.values]:
        raise InputError(f"{path} has no column {', '.join(missing)}. A table needs {', '.join(REQUIRED)}...")
    for name in ("episode", "task"):
        if not (codes := columns.values[name]).all():
            raise InputError(f"{path}, row {columns.rows[codes.argmin()]}: the {name} is empty.")
    steps = Steps(columns, _group(columns), lambda row: columns.text("episode", row))
    success = _read_success(columns, steps)
    has_position = all(name in columns.values for name in POSITION)
    positions = steps.split(POSITION) if has_position else [None] * len(steps.starts)

    episodes = []
    for start, actions, entropy, position in zip(steps.starts, *steps.actions_and_entropy(), positions):
        row = steps.order[start]
        name, task, suite, outcome = (
            columns.text(column, row) if column in columns.values else ""
            for column in ("episode", "task", "suite", "outcome")
        )
        episodes.append(
            Episode(
                name=int(number[1]) if (number := _WHOLE_NUMBER.fullmatch(name)) else name,
                task=task,
                outcome=_NOT_LABELS.get(outcome, Outcome.SUCCESS if success[start] else Outcome.FAILURE),
                success=bool(success[start]),
                actions=actions,
                entropy=entropy,
                position=position,
                scene=_scene(columns, row, suite.lower()),
                suite=suite.lower() or None,
            )
        )
    episodes.sort(key=lambda e: (isinstance(e.name, str), e.name, e.suite or "", e.key, e.scene or ()))
    _tell_apart(episodes)
    return Dataset(episodes)


def _group(columns: Columns) -> Array:
    """A number for each episode. Many tables count their episodes afresh in every task."""
    group = columns.values["episode"].astype(np.int64)
    for name in filter(columns.values.__contains__, ("task", "suite", "task_id")):
        values = columns.values[name]
        if name in columns.labels:
            codes = np.unique([task_key(label) for label in columns.labels[name]], return_inverse=True)[1][
                values
            ]
        else:
            codes = np.searchsorted(np.unique(values), values)
        group = group * (codes.max() + 1) + codes
        group = np.searchsorted(np.unique(group), group)
    return group


def _read_success(columns: Columns, steps: Steps) -> Array:
    meanings = np.array([_SUCCESS.get(label.lower(), -1) for label in columns.labels["success"]])
    success = meanings[columns.values["success"][steps.order]]
    steps.refuse(
        success < 0,
        lambda at: f"success is {columns.text('success', steps.order[at])!r}, not 1, 0, true or false",
    )
    changes = steps.continues & (np.diff(success, prepend=0) != 0)
    steps.refuse(
        changes, lambda at: "success changes within the episode; every row must give its final outcome"
    )
    return success


def _scene(columns: Columns, row: int, suite: str) -> Scene | None:
    task_id, init_state, draw = (
        columns.values[name][row] if name in columns.values else np.nan for name in Scene._fields[1:]
    )
    if not suite or not np.isfinite(task_id + init_state):
        return None
    # In the official protocol, an episode's draw is its initial state's number.
    return Scene(suite, int(task_id), int(init_state), int(draw if np.isfinite(draw) else init_state))


def _tell_apart(episodes: list[Episode]) -> None:
    uses, seen = Counter(episode.name for episode in episodes), Counter[str | int]()
    for episode in episodes:
        if uses[episode.name] > 1:
            seen[episode.name] += 1
            episode.name = f"{episode.name}.{seen[episode.name]}"
