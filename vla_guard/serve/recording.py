"""Served episodes, into a run's folder."""

import asyncio
import threading
import time
import uuid
from dataclasses import replace

from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes.guard_copy import keep_guard
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard

MAX_RECORDED_STEPS = 20_000
_PER_STEP = ("actions", "entropy", "scores", "proposed", "intervention", "waiting", "frames")


class EpisodeWriter:
    """Writes one episode at a time, while the robots go on."""

    def __init__(self, folder: RunFolder, guard: Guard | None) -> None:
        self._folder, self._guard = folder, guard
        self._lock = threading.Lock()

    async def write(self, episode: Episode, model: ModelIdentity | None) -> None:
        await asyncio.to_thread(self._write, episode, model)

    def _write(self, episode: Episode, model: ModelIdentity | None) -> None:
        with self._lock:
            self._folder.write(episode, model)
            keep_guard(self._guard, self._folder)


def new_name() -> str:
    """For an episode. Names sort by time, and two servers never give the same."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"


def from_step(episode: Episode, first: int) -> Episode:
    """The attempt that began at the step `first`, without the earlier ones."""
    if not first:
        return episode
    arrays = {name: getattr(episode, name) for name in _PER_STEP}
    attempt = replace(
        episode,
        **{name: rows[first:] for name, rows in arrays.items() if rows is not None},
        signals={name: rows[first:] for name, rows in episode.signals.items()},
        alarms=[alarm._replace(step=alarm.step - first) for alarm in episode.alarms if alarm.step >= first],
        seconds=None,
    )
    helped = attempt.intervention is not None and attempt.intervention.any()
    if attempt.outcome is Outcome.ASSISTED and not helped:
        attempt.outcome = Outcome.SUCCESS if attempt.success else Outcome.FAILURE
    return attempt
