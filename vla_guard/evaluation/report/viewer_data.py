"""The episodes as viewer.js reads them, small enough for thousands to open at once."""

import base64
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.details import RESULTS, Details, EpisodeDetail, by_interest
from vla_guard.evaluation.report.media import collect_media

# A curve is thinned to its share of this many points, each the highest of its steps, within these limits.
POINTS_IN_ALL, FEWEST_POINTS, MOST_POINTS = 250_000, 48, 300
# A point is one byte: a level from 0 to this, or the next number for a step with no value.
TOP_LEVEL = 254
FULL_ENTROPY = math.log(256)


def viewer_data(details: Details, folder: Path) -> dict[str, object]:
    """What the page's scripts read, as plain data. `folder` is the report's."""
    episodes = details.dataset.episodes
    points = min(max(POINTS_IN_ALL // len(episodes), FEWEST_POINTS), MOST_POINTS)
    media = collect_media(by_interest(details.episodes()), folder)
    described = [
        {**_describe(detail, points), **media.get(detail.episode, {}), "replay": command}
        for detail, command in zip(details.episodes(), _replay_commands(episodes))
    ]
    axes = details.dataset.action_space.names if any(map(len, episodes)) else ()
    return {"axes": axes, "fullEntropy": FULL_ENTROPY, "results": RESULTS, "episodes": described}


def _describe(detail: EpisodeDetail, points: int) -> dict[str, object]:
    episode, threshold = detail.episode, detail.threshold
    entry: dict[str, object] = {
        "name": str(episode.name),
        "suite": episode.suite or "",
        "task": episode.task,
        "result": detail.result,
        "success": episode.success,
        "steps": len(episode),
        "alarms": [(alarm.step, alarm.reason, alarm.kind or "") for alarm in detail.alarms],
        "threshold": threshold if math.isfinite(threshold) else None,
        "remark": detail.remark,
        "evidenceLeftOut": detail.rule is not None and not detail.evidence,
    }
    if detail.scores is not None and len(detail.scores):
        entry["score"] = _curve(detail.scores, points, _extent([detail.scores, np.array([threshold])]))
    # One piece of evidence would only be the score again. Pieces share a scale, so that they compare.
    if len(detail.evidence) > 1:
        extent = _extent(list(detail.evidence.values()))
        # Few episodes have evidence, so it need not be thinned as far as the scores.
        entry["evidence"] = {
            name: _curve(trace, MOST_POINTS, extent) for name, trace in detail.evidence.items()
        }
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
        if episode.source and episode.scene and episode.scene.suite:
            yield f"vla-guard replay {_for_a_shell(episode.source)} --only {which}"
        else:
            yield None


def _for_a_shell(path: Path) -> str:
    """`path` as it works from any folder. The user's home folder is written as ~, which hides its name."""
    path, home = path.resolve(), Path.home().resolve()
    return f"~/{shlex.quote(str(path.relative_to(home)))}" if home in path.parents else shlex.quote(str(path))


def _extent(traces: list[Array]) -> tuple[float, float]:
    """The lowest and the highest finite value, with zero between them."""
    values = np.concatenate([[0.0], *traces])
    values = values[np.isfinite(values)]
    low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1


def _curve(values: Array, points: int, extent: tuple[float, float]) -> dict[str, object]:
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
