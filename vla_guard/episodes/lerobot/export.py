"""A run as a LeRobot data set, so that its corrections become training data."""

import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import yaml

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import ARM_STATE
from vla_guard.episodes.episode_file import read_episode
from vla_guard.episodes.lerobot.metadata import OUTCOMES_FILE, SPACE_FILE
from vla_guard.episodes.lerobot.writer import DatasetWriter
from vla_guard.episodes.outcomes import (
    RUN_OUTCOMES_FILE,
    Label,
    Outcomes,
    with_outcomes,
    with_own_outcomes,
    write_labels,
)
from vla_guard.episodes.record import Episode, Outcome, settle_left_alone
from vla_guard.episodes.run_folder import RUN_FILE, read_run
from vla_guard.episodes.signal_columns import columns_for
from vla_guard.scoring.scorer import positive

_STATE = "observation.state"


class Export(NamedTuple):
    """What was written: how many episodes and frames, and notes on what was left out or filled in."""

    episodes: int
    frames: int
    notes: list[str]


def export_lerobot(
    run: str | Path,
    out: str | Path,
    *,
    corrections_only: bool = False,
    successes_only: bool = False,
    fps: float | None = None,
    camera: str = "image",
    outcomes: Outcomes | None = None,
) -> Export:
    """Write a run as a LeRobot v3.0 data set, with frames, state, actions and `intervention`.

    Steps in which the arm only waited for a person are left out, or a policy would learn to wait.
    A retry's steps are neither the policy's nor a person's, and have a column `retry` of their own.

    Args:
        run: A run's folder.
        out: A new or empty folder. It appears whole or not at all.
        corrections_only: Write each stretch that a person steered as an episode, and nothing else.
        successes_only: Leave out the episodes whose task was not done, with help or without.
        fps: Steps a second, for a run that did not record its control rate.
        camera: The frames are saved as `observation.images.CAMERA`.
        outcomes: Labels for the run's episodes, as for `read_episodes`.

    Returns:
        How many episodes and frames were written, and notes for the user.
    """
    run, out = Path(run), Path(out).resolve()
    if not (run / RUN_FILE).is_file():
        raise InputError(f"{run} has no {RUN_FILE}, so it is not a run's folder.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, so it is left as it is. Choose a new or empty folder.")
    if not re.fullmatch(r"\w+", camera):
        raise InputError(f"A camera's name has only letters, digits and underscores, unlike {camera!r}.")
    data = with_outcomes(with_own_outcomes(read_run(run), run / RUN_OUTCOMES_FILE), outcomes)
    rate = data.control_rate if fps is None else positive("fps", fps)
    if rate is None:
        raise InputError(f"{run} did not record its control rate. Give its steps a second with --fps.")
    left_alone = dict(zip(data.episodes, settle_left_alone(data.episodes)))

    counts = Counter[str]()
    chosen = _choose(data.episodes, corrections_only, successes_only, counts)
    with_frames = [episode for episode in chosen if "frame" in pq.read_schema(_file(run, episode)).names]
    counts["Episodes left out for having no frames"] = len(chosen) - len(with_frames or chosen)
    episodes = with_frames or chosen
    unlabelled = any(episode.success is None for episode in episodes)
    any_retry = not corrections_only and any(_flags(e, e.retrying).any() for e in episodes)
    state = _state_signals(episodes)
    names = {"action": data.action_space.names, _STATE: _state_names(episodes[0], state, data.action_space)}

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        root = Path(scratch) / "unfinished"
        writer = DatasetWriter(root, rate, names, f"observation.images.{camera}")
        labels = []
        for episode in episodes:
            # Frames are large, so only one episode's are held at a time.
            frames = read_episode(_file(run, episode), frames=True).frames
            for steps in _stretches(episode, corrections_only):
                pictures = _pictures(frames, steps, episode, counts) if frames else None
                columns = _columns(episode, steps, state, counts)
                if any_retry:
                    columns["retry"] = _flags(episode, episode.retrying)[steps]
                # The column has no way to say "not known", and False would call it a failure.
                if not unlabelled:
                    columns["next.success"] = columns["next.done"] & bool(episode.success)
                writer.add(episode.task, columns, pictures)
                labels.append(Label(episode.success, episode.outcome, left_alone[episode]))
            counts["Steps left out because the arm waited"] += int(_flags(episode, episode.waiting).sum())
        writer.finish()
        write_labels(root / OUTCOMES_FILE, labels)
        if data.space:
            (root / SPACE_FILE).write_text(
                yaml.safe_dump(data.space.as_dict(), default_flow_style=None, sort_keys=False)
            )
        root.replace(out)

    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if unlabelled:
        notes.append("Some episodes are unlabelled, so there is no next.success. Label them with --outcomes.")
    if not with_frames:
        notes.append("The run has no frames. Record them with --frames, or with image= in a Recorder.")
    if not state:
        notes.append(f"The run has none of {', '.join(ARM_STATE)} in every episode, so there is no state.")
    return Export(writer.episodes, writer.frames, notes)


def _file(run: Path, episode: Episode) -> Path:
    return run / "episodes" / f"{episode.name}.parquet"


def _choose(
    episodes: list[Episode], corrections_only: bool, successes_only: bool, counts: Counter[str]
) -> list[Episode]:
    """The episodes that have something to export."""
    finished = [episode for episode in episodes if episode.outcome is not Outcome.CRASHED]
    counts["Crashed episodes left out"] = len(episodes) - len(finished)
    unlabelled = sum(episode.success is None for episode in finished) if successes_only else 0
    counts["Unlabelled episodes left out"] = unlabelled
    wanted = [episode for episode in finished if episode.success or not successes_only]
    chosen = [episode for episode in wanted if _stretches(episode, corrections_only)]
    if not chosen:
        kind = "successful" if successes_only else "finished"
        steered = " in which a person steered" if corrections_only else ""
        advice = " Label its episodes with --outcomes." if unlabelled else ""
        raise InputError(f"The run has no {kind} episode{steered}, so there is nothing to export.{advice}")
    return chosen


def _flags(episode: Episode, flags: Array | None) -> Array:
    """One of an episode's flags, shape (steps,). One that was not recorded is never set."""
    return np.zeros(len(episode), dtype=bool) if flags is None else flags


def _steered(episode: Episode) -> Array:
    """Where a person chose the action, shape (steps,)."""
    by_nobody = _flags(episode, episode.waiting) | _flags(episode, episode.retrying)
    return _flags(episode, episode.intervention) & ~by_nobody


def _stretches(episode: Episode, corrections_only: bool) -> list[Array]:
    """The steps of each exported episode that this one becomes."""
    kept = ~_flags(episode, episode.waiting)
    if not corrections_only:
        return [np.flatnonzero(kept)] if kept.any() else []
    # A correction lasts until the policy or a retry moves the arm, so this count stands still during it.
    others_steps = np.cumsum(kept & ~_steered(episode))
    steered = np.flatnonzero(_steered(episode))
    return [steered[others_steps[steered] == count] for count in np.unique(others_steps[steered])]


def _state_signals(episodes: list[Episode]) -> list[str]:
    """The signals that make up the state. `state` is a LeRobot robot's whole vector."""
    shared = [
        name
        for name in ("state", *ARM_STATE)
        if all(name in e.signals and np.isfinite(e.signals[name][0]).all() for e in episodes)
    ]
    return ["state"] if "state" in shared else shared


def _state_names(episode: Episode, signals: list[str], space: ActionSpace) -> list[str]:
    sizes = {signal: episode.signals[signal].shape[1] for signal in signals}
    if space.absolute and sizes == {"joints": space.dof}:
        return list(space.names)
    return [name for signal, size in sizes.items() for name in columns_for(signal, size)]


def _columns(episode: Episode, steps: Array, state: list[str], counts: Counter[str]) -> dict[str, Array]:
    """The columns that every export has, for these steps of an episode."""
    columns: dict[str, Array] = {"action": episode.actions[steps].astype(np.float32)}
    if state:
        rows = np.hstack([episode.signals[name] for name in state])
        latest = _latest(np.isfinite(rows).all(axis=1))[steps]
        counts["Steps that repeat the state before, having none"] += int(sum(latest != steps))
        columns[_STATE] = rows[latest].astype(np.float32)
    columns["intervention"] = _steered(episode)[steps]
    columns["next.done"] = steps == steps[-1]
    return columns


def _pictures(frames: list[bytes], steps: Array, episode: Episode, counts: Counter[str]) -> list[bytes]:
    latest = _latest(np.array([bool(frame) for frame in frames]))[steps]
    if not frames[latest[0]]:
        raise InputError(f"The episode {episode.name} has no frame until after its step {steps[0]}.")
    counts["Steps that repeat the frame before, having none"] += int(sum(latest != steps))
    return [frames[step] for step in latest]


def _latest(measured: Array) -> Array:
    """For each step, the latest that was measured. A chunk is observed only as it begins."""
    return np.maximum.accumulate(np.where(measured, np.arange(len(measured)), 0))
