"""A run's folder: run.json, and a Parquet file for each episode."""

import json
import platform
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vla_guard.core.errors import InputError
from vla_guard.core.files import write_atomically
from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes.episode_file import FORMAT, check_format, read_episode, write_episode
from vla_guard.episodes.record import Dataset, Episode, Outcome
from vla_guard.guard import FAULT

RUN_FILE = "run.json"
LIBRARIES = ("vla-guard", "numpy", "torch", "transformers", "timm", "mujoco", "robosuite", "hf-libero")


class RunFolder:
    """A folder being written. `settings` are all that decides an episode, so others are refused."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = path
        if path.is_file() or (not (path / RUN_FILE).exists() and any(path.glob("[!.]*"))):
            raise InputError(f"{path} exists and is not a run. Choose a new or empty folder.")
        self._record: dict[str, Any] = {
            "format": FORMAT,
            "settings": settings,
            "model": None,
            "versions": library_versions(),
        }
        if (path / RUN_FILE).exists():
            self._record = _read_record(path)
            before = self._record["settings"]
            if changed := [name for name in {**before, **settings} if before.get(name) != settings.get(name)]:
                how = "; ".join(
                    f"{name} was {before.get(name)}, now {settings.get(name)}" for name in changed
                )
                raise InputError(f"{path} holds a run with other settings: {how}. Choose another folder.")
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / ".lock", timeout=0)

    def __enter__(self) -> "RunFolder":
        try:
            self._lock.acquire()
        except Timeout as error:
            raise InputError(f"Another vla-guard is writing to {self.path}.") from error
        for unfinished in self.path.glob("*/.*.part"):
            unfinished.unlink()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def finished(self) -> dict[str, Episode]:
        """What need not run again, which is all but the crashes."""
        return {str(e.name): e for e in _read_episodes(self.path) if e.outcome is not Outcome.CRASHED}

    def write(self, episode: Episode, model: ModelIdentity | None = None, video: bytes | None = None) -> None:
        # Settings bind only from the first episode on, so that a mistyped checkpoint spoils no folder.
        if not (self.path / RUN_FILE).exists() or (model and not self._record["model"]):
            self._record["model"] = model and asdict(model)
            write_atomically(self.path / RUN_FILE, json.dumps(self._record, indent=2).encode())
        elif model and (difference := ModelIdentity(**self._record["model"]).difference(model)):
            raise InputError(f"{self.path} holds another model's run: {difference}. Choose another folder.")
        if video:
            write_atomically(self.path / "videos" / f"{episode.name}.mp4", video)
        write_episode(episode, self.path / "episodes" / f"{episode.name}.parquet")


def read_run(path: Path) -> Dataset:
    model = _read_record(path)["model"]
    episodes = _read_episodes(path)
    crashed = sum(episode.outcome is Outcome.CRASHED for episode in episodes)
    faulty = sum(any(alarm.reason.startswith(FAULT) for alarm in episode.alarms) for episode in episodes)
    counts = {
        "crashed, and count as neither successes nor failures": crashed,
        "had a fault of the model, at which any guard alarms whatever its false-alarm rate": faulty,
    }
    notes = [f"{path}: {count} episodes {what}." for what, count in counts.items() if count]
    return Dataset(episodes, model and ModelIdentity(**model), gripper_open=-1, notes=notes)


def library_versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: d.version for name, d in installed.items() if d}


def _read_episodes(path: Path) -> list[Episode]:
    return [read_episode(file) for file in sorted((path / "episodes").glob("[!.]*.parquet"))]


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads((path / RUN_FILE).read_bytes())
        check_format(record["format"], path)
        return {name: record[name] for name in ("format", "settings", "model", "versions")}
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path / RUN_FILE} is damaged, or was not written by vla-guard.") from error
