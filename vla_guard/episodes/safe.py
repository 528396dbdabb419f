"""Episodes from SAFE's logger: a folder with a CSV file for each."""

import re
from pathlib import Path

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.wording import counted
from vla_guard.episodes.columns import read_columns
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, Outcome, has_entropy
from vla_guard.episodes.rows import SortedRows

_FILE = re.compile(r"task(\d+)--ep(\d+)--succ([01])\.csv", re.IGNORECASE)
_AXES = ("dx", "dy", "dz", "droll", "dpitch", "dyaw", "dgripper")
_REQUIRED = {"action/timestep": "step"} | {f"action/{axis}": f"action_{d}" for d, axis in enumerate(_AXES)}
_COLUMNS = _REQUIRED | {f"action/token_{d}_entropy": f"entropy_{d}" for d in range(len(_AXES))}


def read_safe_folder(folder: Path) -> Dataset:
    """Read the files named like task0--ep0--succ1.csv. SAFE's pickles beside them are never opened."""
    tables = [path for path in folder.iterdir() if path.suffix.lower() == ".csv"]
    found = []
    for path in tables:
        match = _FILE.fullmatch(path.name)
        if match:
            task, episode, success = map(int, match.groups())
            found.append((task, episode, bool(success), path))
    if not found:
        raise InputError(
            f"{folder} holds no recorded episodes: it has no run.json, no LeRobot meta/info.json, and no "
            "SAFE files named like task0--ep0--succ1.csv. To read a table, name the file itself."
        )
    episodes = [_read_episode(path, task, success) for task, _, success, path in sorted(found)]
    notes = [f'{folder}: SAFE\'s files hold no instructions, so the tasks are named "task 0", "task 1"...']
    skipped = len(tables) - len(found)
    if skipped:
        notes.append(f"{folder}: skipped {counted(skipped, 'CSV file')} with another kind of name.")
    return Dataset(episodes, entropy_from_safe=has_entropy(episodes), notes=notes)


def _read_episode(path: Path, task: int, success: bool) -> Episode:
    columns = read_columns(path, _COLUMNS.get, ", ".join(_REQUIRED))
    missing = [header for header, name in _REQUIRED.items() if name not in columns.values]
    if missing:
        raise InputError(f"{path} has no column {', '.join(missing)}.")
    rows = SortedRows(columns, np.zeros(len(columns.rows), dtype=int), lambda row: path.stem)
    (actions,), (entropy,) = rows.actions_and_entropy()
    outcome = Outcome.SUCCESS if success else Outcome.FAILURE
    return Episode(path.stem, f"task {task}", outcome, success, actions, entropy)
