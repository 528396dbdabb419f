"""One episode as Parquet: the columns of the table format, and the rest as JSON in its metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.files import write_atomically
from vla_guard.core.verdict import AlarmKind
from vla_guard.episodes.record import Alarm, Episode, Outcome, Scene
from vla_guard.episodes.signal_columns import columns_for, find_signals

# Each format only adds to the one before, so one reader opens them all.
FORMAT = 3
# Parquet spends about half a kilobyte on each column, so a wider signal goes into one column of lists.
MAX_SIGNAL_COLUMNS = 256
_METADATA = b"vla_guard"


def write_episode(episode: Episode, path: Path) -> None:
    about = {
        "episode": episode.name,
        "task": episode.task,
        "success": episode.success,
        "outcome": episode.outcome.value,
        "left_alone": episode.left_alone,
        **(episode.scene._asdict() if episode.scene else {"suite": episode.suite}),
    }
    columns: dict[str, Any] = {name: pa.repeat(value, len(episode)) for name, value in about.items()}
    columns["step"] = np.arange(len(episode))
    tables = {"action": episode.actions, "entropy": episode.entropy, "proposed": episode.proposed}
    wide_signals = []
    for name, table in (tables | episode.signals).items():
        if table is None:
            continue
        if table.shape[1] > MAX_SIGNAL_COLUMNS:
            columns[name] = pa.FixedSizeListArray.from_arrays(table.ravel(), table.shape[1])
            wide_signals.append(name)
        else:
            columns |= dict(zip(columns_for(name, table.shape[1]), table.T))
    optional = {
        "score": episode.scores,
        "intervention": episode.intervention,
        "waiting": episode.waiting,
        "retrying": episode.retrying,
        "frame": episode.frames,
    }
    columns |= {name: values for name, values in optional.items() if values is not None}
    # An episode that crashed or was stopped at once has no rows, so the columns alone would lose it.
    metadata = {
        "format": FORMAT,
        **about,
        "alarms": [alarm._asdict() for alarm in episode.alarms],
        "error": episode.error,
        "ending": episode.ending,
        "seconds": episode.seconds,
        "step_limit": episode.step_limit,
        "wide_signals": wide_signals,
    }
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={_METADATA: json.dumps(metadata)}), content)
    write_atomically(path, content.getvalue().to_pybytes())


def read_episode(path: Path, frames: bool = False) -> Episode:
    """The episode in a file. Its frames are large, and are read only if asked for."""
    try:
        with pq.ParquetFile(path) as file:
            about = json.loads((file.metadata.metadata or {})[_METADATA])
            check_format(about["format"], path)
            skipped = {*about, "step"} | (set() if frames else {"frame"})
            names = [name for name in file.schema_arrow.names if name not in skipped]
            return _episode(about, file.read(names, use_threads=False))
    except (pa.ArrowException, OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or is not an episode. Delete it and run again.") from error


def check_format(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {version!r}; this vla-guard reads {FORMAT}. Upgrade it.")


def _alarm(fields: dict[str, Any]) -> Alarm:
    # Formats 1 and 2 stored no kind, and marked a fault in its reason.
    kind = fields.get("kind") or ("fault" if fields["reason"].startswith("fault:") else "score")
    return Alarm(**fields)._replace(kind=AlarmKind(kind))


def _episode(about: dict[str, Any], table: pa.Table) -> Episode:
    columns = dict(zip(table.column_names, table.columns))

    def single(name: str) -> Array | None:
        return columns[name].to_numpy() if name in columns else None

    def side_by_side(names: list[str]) -> Array:
        return np.column_stack([columns[name].to_numpy() for name in names])

    def numbered(prefix: str) -> Array | None:
        names = [name for name in columns if name.rpartition("_")[0] == prefix]
        return side_by_side(names) if names else None

    signals = {signal: side_by_side(names) for signal, names in find_signals(columns).items()}
    for signal in about.get("wide_signals", ()):
        values = columns[signal].combine_chunks().flatten().to_numpy()
        signals[signal] = values.reshape(len(table), -1)
    actions = numbered("action")
    return Episode(
        name=about["episode"],
        task=about["task"],
        outcome=Outcome(about["outcome"]),
        success=about["success"],
        actions=np.empty((0, 0)) if actions is None else actions,
        entropy=numbered("entropy"),
        signals=signals,
        scene=Scene(*(about[name] for name in Scene._fields)) if "task_id" in about else None,
        suite=about["suite"],
        scores=single("score"),
        proposed=numbered("proposed"),
        intervention=single("intervention"),
        waiting=single("waiting"),
        retrying=single("retrying"),
        frames=columns["frame"].to_pylist() if "frame" in columns else None,
        alarms=[_alarm(alarm) for alarm in about["alarms"]],
        error=about["error"],
        ending=about.get("ending"),
        seconds=about.get("seconds"),
        step_limit=about.get("step_limit"),
        left_alone=about.get("left_alone"),
    )
