"""The episodes as viewer.js reads them, small enough for thousands to open at once."""

import base64
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.progress import Progress, tracked
from vla_guard.evaluation.reasons import count_reasons
from vla_guard.evaluation.report.media import attach_media
from vla_guard.evaluation.stories import Story, Storyteller

# A curve is thinned to its share of this many points, each the highest of its steps, within these limits.
POINTS_IN_ALL, FEWEST_POINTS, MOST_POINTS = 250_000, 48, 300
# A point is one byte: a level from 0 to this, or the next number for a step with no value.
TOP_LEVEL = 254
FULL_ENTROPY = math.log(256)
# Those that a reader most wants to see get their pictures first.
PICTURE_ORDER = ("false alarm", "missed", "stopped", "handed over", "caught", "crashed", "failure", "success")


def viewer_data(storyteller: Storyteller, folder: Path, progress: Progress | None) -> dict[str, Any]:
    """The episodes, and how many alarmed for each kind of reason. `folder` is the report's."""
    episodes = storyteller.dataset.episodes
    points = min(max(POINTS_IN_ALL // len(episodes), FEWEST_POINTS), MOST_POINTS)
    described = [
        _describe(storyteller.tell(episode), points)
        for episode in tracked(episodes, "the report's episodes", progress)
    ]
    for entry, command in zip(described, _replay_commands(episodes)):
        entry["replay"] = command
    pairs = sorted(zip(episodes, described), key=lambda pair: PICTURE_ORDER.index(pair[1]["result"]))
    attach_media(pairs, folder)
    reasons = {
        result: count_reasons(entry["alarms"][0][1] for entry in described if entry["result"] == result)
        for result in ("caught", "false alarm")
    }
    axes = storyteller.dataset.action_space.names if any(map(len, episodes)) else ()
    return {"axes": axes, "fullEntropy": FULL_ENTROPY, "reasons": reasons, "episodes": described}


def _describe(story: Story, points: int) -> dict[str, Any]:
    episode = story.episode
    has_threshold = story.threshold is not None and math.isfinite(story.threshold)
    entry = {
        "name": str(episode.name),
        "suite": episode.suite or "",
        "task": episode.task,
        "result": story.result,
        "success": episode.success,
        "steps": len(episode),
        "alarms": story.alarms,
        "threshold": story.threshold if has_threshold else None,
        "remark": episode.error or episode.ending,
    }
    if story.scores is not None and len(story.scores):
        entry["score"] = _curve(
            story.scores, points, _extent([story.scores, np.array([story.threshold or 0])])
        )
    # One piece of evidence would only be the score again. Pieces share a scale, so that they compare.
    if len(story.evidence) > 1:
        extent = _extent(list(story.evidence.values()))
        entry["evidence"] = {name: _curve(trace, points, extent) for name, trace in story.evidence.items()}
    if episode.entropy is not None and len(episode):
        entry["entropy"] = _curve(episode.entropy, points, (0, FULL_ENTROPY))
    if episode.intervention is not None and episode.intervention.any():
        edges = np.flatnonzero(np.diff(episode.intervention, prepend=False, append=False))
        entry["helped"] = edges.reshape(-1, 2).tolist()
    return entry


def _replay_commands(episodes: list[Episode]) -> Iterator[str | None]:
    """For each episode, the command that plays it again, if there is one."""
    earlier: Counter[Path | None] = Counter()
    for episode in episodes:
        if episode.outcome is Outcome.CRASHED:
            yield None
            continue
        # `--only` takes a number for a position, so only a name that begins with a letter can stand in it.
        is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", str(episode.name))
        which = str(episode.name if is_plain else earlier[episode.source])
        earlier[episode.source] += 1
        if episode.source and episode.scene:
            yield shlex.join(["vla-guard", "replay", episode.source.resolve().name, "--only", which])
        else:
            yield None


def _extent(traces: list[Array]) -> tuple[float, float]:
    """The lowest and the highest finite value, with zero between them."""
    values = np.concatenate([[0.0], *traces])
    values = values[np.isfinite(values)]
    low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1


def _curve(values: Array, points: int, extent: tuple[float, float]) -> dict[str, Any]:
    """`values`, shape (steps,) or (steps, axes), as a byte for every `stride` steps."""
    low, high = extent
    stride = math.ceil(len(values) / points)
    peaks = np.fmax.reduceat(values, np.arange(0, len(values), stride))
    levels = np.rint(((peaks - low) / (high - low)).clip(0, 1) * TOP_LEVEL)
    packed = np.nan_to_num(levels, nan=TOP_LEVEL + 1).astype(np.uint8).tobytes()
    return {
        "low": float(f"{low:.4g}"),
        "high": float(f"{high:.4g}"),
        "stride": stride,
        "levels": base64.b64encode(packed).decode(),
    }
