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
from vla_guard.episodes.record import Alarm, Episode, Outcome, Scene
from vla_guard.episodes.table import POSITION

FORMAT = 1
_METADATA = b"vla_guard"


def write_episode(episode: Episode, path: Path) -> None:
    about = {
        "episode": episode.name,
        "task": episode.task,
        "success": episode.success,
        "outcome": episode.outcome.value,
        **(episode.scene._asdict() if episode.scene else {"suite": episode.suite}),
    }
    columns: dict[str, Any] = {name: pa.repeat(value, len(episode)) for name, value in about.items()}
    columns["step"] = np.arange(len(episode))
    for prefix, table in (
        ("action", episode.actions),
        ("entropy", episode.entropy),
        ("proposed", episode.proposed),
    ):
        if table is not None:
            columns |= {f"{prefix}_{axis}": values for axis, values in enumerate(table.T)}
    if episode.position is not None:
        columns |= dict(zip(POSITION, episode.position.T))
    optional = {"score": episode.scores, "intervention": episode.intervention, "frame": episode.frames}
    columns |= {name: values for name, values in optional.items() if values is not None}
    # An episode that crashed or was stopped at once has no rows, so the columns alone would lose it.
    metadata = {
        "format": FORMAT,
        **about,
        "alarms": [a._asdict() for a in episode.alarms],
        "error": episode.error,
    }
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={_METADATA: json.dumps(metadata)}), content)
    write_atomically(path, content.getvalue().to_pybytes())


def read_episode(path: Path, frames: bool = False) -> Episode:
    try:
        with pq.ParquetFile(path) as file:
            about = json.loads((file.metadata.metadata or {})[_METADATA])
            check_format(about["format"], path)
            skipped = {*about, "step"} | (set() if frames else {"frame"})
            names = [name for name in file.schema_arrow.names if name not in skipped]
            table = file.read(names, use_threads=False)
    except (pa.ArrowException, OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or is not an episode. Delete it and run again.") from error

    def stacked(prefix: str) -> Array | None:
        found = [table[name].to_numpy() for name in names if name.startswith(prefix)]
        return np.column_stack(found) if found else None

    actions = stacked("action_")
    assert actions is not None
    return Episode(
        name=about["episode"],
        task=about["task"],
        outcome=Outcome(about["outcome"]),
        success=about["success"],
        actions=actions,
        entropy=stacked("entropy_"),
        position=stacked("eef_"),
        scene=Scene(*(about[name] for name in Scene._fields)) if "task_id" in about else None,
        suite=about["suite"],
        scores=table["score"].to_numpy() if "score" in names else None,
        proposed=stacked("proposed_"),
        intervention=table["intervention"].to_numpy() if "intervention" in names else None,
        frames=table["frame"].to_pylist() if "frame" in names else None,
        alarms=[Alarm(**alarm) for alarm in about["alarms"]],
        error=about["error"],
    )


def check_format(version: Any, path: Path) -> None:
    if version != FORMAT:
        raise InputError(f"{path} has format {version!r}; this vla-guard reads {FORMAT}. Upgrade it.")
