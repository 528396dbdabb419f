"""What a LeRobot data set's `meta/` folder says: its features, tasks and episodes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from vla_guard.core.errors import InputError
from vla_guard.episodes.batches import check_downloaded

INFO_FILE = "meta/info.json"
# Two files that LeRobot ignores. They keep what its format has no place for.
SPACE_FILE = "meta/action_space.yaml"
OUTCOMES_FILE = "meta/outcomes.csv"
SUCCESS_COLUMNS = ("next.success", "success", "is_success", "is_episode_successful", "episode_success")
READABLE_VERSIONS = ("2", "3")
MAX_JSON_BYTES = 256 << 20
# `lerobot-eval` writes OUTPUT/recordings/TASK, with a level for each batch and environment if it has several.
_EVAL_FOLDER = re.compile(r"recordings|(batch|env)_\d+")
_EVAL_DEPTH = 4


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
    """One episode's entry in `meta/`. Forks of LeRobot add its `success`."""

    episode_index: int
    length: int | None = None
    tasks: list[str | int | None] | str | None = None
    success: Any = Field(default=None, validation_alias=AliasChoices(*SUCCESS_COLUMNS))

    @property
    def task(self) -> str | None:
        """Its first instruction."""
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        return next((task for task in tasks if isinstance(task, str)), None)


def find_data_sets(path: Path) -> list[Path]:
    """`path` if it is a LeRobot data set, or else the data sets that `lerobot-eval` wrote under it."""
    if (path / INFO_FILE).is_file():
        return [path]
    found = []
    for depth in range(1, _EVAL_DEPTH + 1):
        for file in path.glob("*/" * depth + INFO_FILE):
            root = file.parents[1]
            if any(map(_EVAL_FOLDER.fullmatch, (path.resolve().name, *root.relative_to(path).parts))):
                found.append(root)
    # With its numbers padded, env_10 sorts after env_9.
    return sorted(found, key=lambda root: re.sub(r"\d+", lambda number: number[0].zfill(9), str(root)))


def read_info(root: Path) -> Info:
    """The data set's info.json. A format that cannot be read is refused."""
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
        lines = map(json.loads, _read_lines(lines_file))
        return {int(line["task_index"]): str(line["task"] or "") for line in lines}


def read_listing(root: Path) -> tuple[dict[int, ListedEpisode], list[str]]:
    """The episodes that `meta/` lists, by index, and notes.

    A partial download may list fewer, or none. An interrupted recording leaves the list's end torn.
    """
    tables, lines_file = sorted(root.glob("meta/episodes/**/[!.]*.parquet")), root / "meta/episodes.jsonl"
    entries: list[ListedEpisode] = []
    torn = None
    for file in tables:
        with _reading(file):
            try:
                names = pq.read_schema(file).names
            except pa.ArrowInvalid:
                if file != tables[-1]:
                    raise
                torn = file
                break
            columns = [name for name in names if name in (*ListedEpisode.model_fields, *SUCCESS_COLUMNS)]
            entries += map(ListedEpisode.model_validate, pq.read_table(file, columns=columns).to_pylist())
    if not tables:
        with _reading(lines_file):
            lines = _read_lines(lines_file)
            if lines and lines[-1].startswith("{") and not lines[-1].rstrip().endswith("}"):
                torn, lines = lines_file, lines[:-1]
            entries += map(ListedEpisode.model_validate, map(json.loads, lines))
    notes = []
    if torn:
        notes.append(
            f"{torn.relative_to(root)} is cut short, as an interrupted recording leaves it. "
            "The episodes whose frames are whole are read, without what it said of them."
        )
    return {entry.episode_index: entry for entry in entries}, notes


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


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return [line for line in _read_text(path).split("\n") if line.strip()]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name `path` in any error that reading it raises."""
    check_downloaded(path)
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{path} is not as LeRobot writes it: {cause}.") from error
    except (ValueError, KeyError, TypeError, RecursionError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged, or was not fully downloaded: {str(error)[:200]}") from error
