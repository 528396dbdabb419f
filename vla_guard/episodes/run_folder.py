"""A run's folder: run.json, and a Parquet file for each episode."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, PositiveFloat, ValidationError

from vla_guard.core.errors import InputError
from vla_guard.core.files import write_atomically
from vla_guard.core.presets import LIBERO
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import stored_space
from vla_guard.core.wording import counted
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.episode_file import FORMAT, check_format, read_episode, write_episode
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.guard import Guard
from vla_guard.guard.file import has_rules

RUN_FILE = "run.json"
GUARD_FILE = "guard.yaml"
# Steps a second, in LIBERO and in the demo's scene.
SIMULATORS_RATE = 20.0
LIBRARIES = ("vla-guard", "numpy", "torch", "transformers", "timm", "mujoco", "robosuite", "hf-libero")


class RunRecord(BaseModel):
    """What run.json holds. Format 1 has no `space`, `chunk_steps` or `control_rate`."""

    format: int
    settings: dict[str, Any]
    model: ModelIdentity | None
    space: dict[str, Any] | None = None
    chunk_steps: int | None = None
    control_rate: PositiveFloat | None = None
    versions: dict[str, str]
    resumed_on: list[str] = []


class RunFolder:
    """A folder being written, by one process at a time. Use it in a `with` block.

    Args:
        path: New, empty, or a run with the same settings, which is then added to.
        settings: All that decides an episode, as plain data.
        space: What the actions mean, if that is known.
        control_rate: Steps a second, if that is known.
    """

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        *,
        space: ActionSpace | None = None,
        control_rate: float | None = None,
    ) -> None:
        self.path = path
        if path.is_file() or (not (path / RUN_FILE).exists() and any(path.glob("[!.]*"))):
            raise InputError(f"{path} exists and is not a run. Choose a new or empty folder.")
        self._record = RunRecord(format=FORMAT, settings=settings, model=None, versions=library_versions())
        self._written: RunRecord | None = None
        if (path / RUN_FILE).exists():
            self._written = read_record(path)
            _check_settings(path, self._written.settings, settings)
            self._record = self._written.model_copy(update={"format": FORMAT})
        if space:
            self.set_space(space)
        if control_rate:
            if self._record.control_rate not in (None, control_rate):
                raise InputError(f"{path} holds a run at {self._record.control_rate:g} steps a second.")
            self._record.control_rate = control_rate
        self._last_number: int | None = None
        self._guard: Guard | None = None
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / ".lock", timeout=0, thread_local=False)

    @property
    def space(self) -> ActionSpace | None:
        return stored_space(self._record.space)

    def set_space(self, space: ActionSpace) -> None:
        """Say what the actions mean. Another meaning than the folder has is refused."""
        if self.space and not self.space.means_the_same(space):
            raise InputError(f"{self.path} records actions of {self.space}, not of {space}.")
        if self.space is None or space.feedback:
            self._record.space = space.as_dict()

    def set_chunk_steps(self, chunk_steps: int | None) -> None:
        """Say how many actions of each chunk are executed. Another number than the folder has is refused."""
        if self._written and (self._written.chunk_steps or 1) != (chunk_steps or 1):
            raise InputError(
                f"{self.path} holds a run that executed {self._written.chunk_steps or 1} actions of each "
                f"chunk, not {chunk_steps or 1}. Choose another folder."
            )
        self._record.chunk_steps = chunk_steps

    def note_resumed_on(self, simulator: str) -> None:
        """Record that the episodes from here on are played on another simulator than the settings name."""
        if simulator not in self._record.resumed_on:
            self._record.resumed_on = [*self._record.resumed_on, simulator]

    def set_guard(self, guard: Guard | None) -> None:
        """Keep a copy of `guard`, by which `evaluate` judges the run. A folder holds one guard's episodes."""
        file = self.path / GUARD_FILE
        if guard and file.exists() and not has_rules(file, guard.rules):
            raise InputError(f"{self.path} holds the episodes of another guard. Choose another folder.")
        self._guard = guard

    def check_model(self, model: ModelIdentity) -> None:
        difference = self._record.model and self._record.model.difference(model)
        if difference:
            raise InputError(f"{self.path} holds another model's run: {difference}. Choose another folder.")

    def open(self) -> None:
        try:
            self._lock.acquire()
        except Timeout as error:
            raise InputError(f"Another vla-guard is writing to {self.path}.") from error
        for unfinished in self.path.glob("*/.*.part"):
            unfinished.unlink()

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> "RunFolder":
        self.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def finished(self) -> dict[str, Episode]:
        """What need not run again, which is all but the crashes, by name."""
        episodes = _read_episodes(self.path)
        return {str(episode.name): episode for episode in episodes if episode.outcome is not Outcome.CRASHED}

    def latest(self, count: int) -> list[Episode]:
        """The last `count` episodes in the order of their names, without their frames."""
        return [read_episode(file) for file in _episode_files(self.path)[-count:]]

    def recorded_dof(self) -> int | None:
        """How many axes the actions in the folder have, if it holds any."""
        episodes = map(read_episode, _episode_files(self.path))
        return next((episode.dof for episode in episodes if len(episode)), None)

    def next_name(self) -> str:
        """A number above that of any episode in the folder."""
        if self._last_number is None:
            names = [file.stem for file in _episode_files(self.path)]
            self._last_number = max((int(name) for name in names if name.isdecimal()), default=-1)
        self._last_number += 1
        return f"{self._last_number:06}"

    def write(self, episode: Episode, model: ModelIdentity | None = None, video: bytes | None = None) -> None:
        """Add an episode, whole or not at all, with the model that played it and any MP4 of it."""
        if model:
            self.check_model(model)
            self._record.model = self._record.model or model
        # Settings bind only from the first episode on, so that a mistyped checkpoint spoils no folder.
        if self._record != self._written:
            write_atomically(self.path / RUN_FILE, self._record.model_dump_json(indent=2).encode())
            self._written = self._record.model_copy()
        if self._guard and not (self.path / GUARD_FILE).exists():
            # A user's own score may not be one that can be saved.
            with suppress(InputError):
                self._guard.save(self.path / GUARD_FILE)
        if video:
            write_atomically(self.path / "videos" / f"{episode.name}.mp4", video)
        write_episode(episode, self._file_of(episode.name))

    def label(self, name: str | int, success: bool | None) -> None:
        """Change the label of an episode that the folder holds."""
        file = self._file_of(name)
        write_episode(read_episode(file, frames=True).labelled(success), file)

    def _file_of(self, name: str | int) -> Path:
        return self.path / "episodes" / f"{name}.parquet"


def read_run(path: Path) -> Dataset:
    record = read_record(path)
    episodes = _read_episodes(path)
    for episode in episodes:
        episode.model, episode.source = record.model, path
    crashed = sum(episode.outcome is Outcome.CRASHED for episode in episodes)
    faulty = sum(any(alarm.kind.is_fault for alarm in episode.alarms) for episode in episodes)
    counts = {
        "crashed, which is neither a success nor a failure": crashed,
        "had a fault of the model, which stops an episode under any guard or none": faulty,
    }
    notes = [f"{path}: {counted(count, 'episode')} {what}." for what, count in counts.items() if count]
    space = stored_space(record.space)
    if space is None and any(episode.scene for episode in episodes):
        # Format 1 did not store the space, and its simulators all had this one.
        space = LIBERO
    simulated = any(episode.scene for episode in episodes)
    rate = record.control_rate or (SIMULATORS_RATE if simulated else None)
    return Dataset(episodes, space, chunk_steps=record.chunk_steps, notes=notes, control_rate=rate)


def read_record(path: Path) -> RunRecord:
    """The run.json of the folder `path`."""
    try:
        content = json.loads((path / RUN_FILE).read_bytes())
        check_format(content["format"], path)
        return RunRecord.model_validate(content)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path / RUN_FILE} is damaged, or was not written by vla-guard.") from error


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def _check_settings(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    if changed:
        how = "; ".join(f"{name} was {old.get(name)}, now {new.get(name)}" for name in changed)
        raise InputError(f"{path} holds a run with other settings: {how}. Choose another folder.")


def _episode_files(path: Path) -> list[Path]:
    return sorted((path / "episodes").glob("[!.]*.parquet"))


def _read_episodes(path: Path) -> list[Episode]:
    return [read_episode(file) for file in _episode_files(path)]
