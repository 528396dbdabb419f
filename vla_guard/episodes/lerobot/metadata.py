"""What a LeRobot data set's `meta/` folder says: its features, tasks and episodes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from vla_guard.core.errors import InputError

INFO_FILE = "meta/info.json"
# Two files that LeRobot ignores. They keep what its format has no place for.
SPACE_FILE = "meta/action_space.yaml"
OUTCOMES_FILE = "meta/outcomes.csv"
READABLE_VERSIONS = ("2", "3")
MAX_JSON_BYTES = 256 << 20


class Feature(BaseModel):
    """One column's entry in info.json. Its stated shape is often wrong, so the data's own is used."""

    dtype: str = ""
    names: Any = None


class Info(BaseModel):
    """The part of info.json that is read."""

    codebase_version: str
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    robot_type: str | None = None
    total_episodes: int | None = None
    discarded_episode_indices: list[int] = []

    def axis_names(self, column: str, size: int) -> list[str] | None:
        """A name for each of a column's `size` numbers, or None if they do not each have their own."""
        feature = self.features.get(column)
        names = _flatten_names(feature.names) if feature else []
        return names if len(names) == len(set(names)) == size and all(names) else None


class ListedEpisode(BaseModel):
    """One episode's entry in `meta/`."""

    episode_index: int
    length: int | None = None
    tasks: list[str | int | None] | str | None = None

    @property
    def task(self) -> str | None:
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        return next((task for task in tasks if isinstance(task, str)), None)


def is_lerobot(path: Path) -> bool:
    """Whether `path` is a LeRobot data set's folder."""
    return (path / INFO_FILE).is_file()


def read_info(root: Path) -> Info:
    with _reading(root / INFO_FILE):
        info = Info.model_validate_json(_read_text(root / INFO_FILE))
    if info.codebase_version.lstrip("v").partition(".")[0] not in READABLE_VERSIONS:
        raise InputError(f"{root} has LeRobot's format {info.codebase_version!r}. v2.0 to v3.0 can be read.")
    return info


def read_tasks(root: Path) -> dict[int, str]:
    """Each instruction by its `task_index`. Empty if the download left them out."""
    table_file, lines_file = root / "meta/tasks.parquet", root / "meta/tasks.jsonl"
    if table_file.is_file():
        with _reading(table_file):
            table = pq.read_table(table_file)
            # pandas saves the instructions as its index, which older releases of LeRobot left unnamed.
            column = "task" if "task" in table.column_names else "__index_level_0__"
            return dict(zip(table["task_index"].to_pylist(), table[column].cast(pa.string()).to_pylist()))
    with _reading(lines_file):
        return {int(line["task_index"]): str(line["task"] or "") for line in _read_lines(lines_file)}


def read_listing(root: Path) -> dict[int, ListedEpisode]:
    """The episodes that `meta/` lists, by index. A partial download may have fewer, or lack the list."""
    lines_file = root / "meta/episodes.jsonl"
    entries: list[ListedEpisode] = []
    for file in sorted(root.glob("meta/episodes/**/[!.]*.parquet")):
        with _reading(file), pq.ParquetFile(file) as table:
            columns = [name for name in ListedEpisode.model_fields if name in table.schema_arrow.names]
            entries += map(ListedEpisode.model_validate, table.read(columns).to_pylist())
    if not entries:
        with _reading(lines_file):
            entries += map(ListedEpisode.model_validate, _read_lines(lines_file))
    return {entry.episode_index: entry for entry in entries}


def _flatten_names(names: Any) -> list[str]:
    """Names are saved as a list, a list of lists, lists by group, or a mapping from name to index."""
    if isinstance(names, list):
        return [name for entry in names for name in _flatten_names(entry)]
    if not isinstance(names, dict):
        return [] if names is None else [str(names)]
    if all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    if len(names) == 1:
        return _flatten_names(list(names.values()))
    return [f"{group}.{name}" for group, entry in names.items() for name in _flatten_names(entry)]


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"It is larger than {MAX_JSON_BYTES >> 20} MB.")
    return path.read_text(encoding="utf-8-sig")


def _read_lines(path: Path) -> list[Any]:
    if not path.is_file():
        return []
    return [json.loads(line) for line in _read_text(path).split("\n") if line.strip()]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{path} is not as LeRobot writes it: {cause}.") from error
    except (ValueError, KeyError, TypeError, RecursionError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged, or was not fully downloaded: {str(error)[:200]}") from error
