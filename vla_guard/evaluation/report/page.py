"""An evaluation as one HTML file that loads nothing else."""

import base64
import math
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from vla_guard.calibration.alarms import NO_ALARM
from vla_guard.core.actions import Array, axis_names
from vla_guard.evaluation.metrics import ScoredEpisodes
from vla_guard.evaluation.report import plots

# An episode's curves are thinned to this many points, each the highest of its steps.
POINTS = 130
FULL_ENTROPY = math.log(256)


def render(results: dict[str, Any], scored: ScoredEpisodes) -> str:
    pages = Environment(
        loader=PackageLoader("vla_guard.evaluation.report", "static"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    viewer = {
        "axes": axis_names(scored.episodes[0].dof),
        "fullEntropy": FULL_ENTROPY,
        "episodes": _episodes(scored),
    }
    return pages.get_template("report.html").render(results=results, viewer=viewer, plots=plots)


def _episodes(scored: ScoredEpisodes) -> list[dict[str, Any]]:
    described = []
    for episode, trace, threshold, alarm in zip(
        scored.episodes, scored.traces, scored.thresholds, scored.alarms
    ):
        finite = float(threshold) if np.isfinite(threshold) else None
        top = max(float(trace.max()), finite or 0) or 1.0
        described.append(
            {
                "name": str(episode.name),
                "task": episode.task,
                "success": episode.success,
                "steps": len(episode),
                "alarm": None if alarm == NO_ALARM else int(alarm),
                "threshold": finite,
                "top": top,
                "score": _packed(trace / top),
                "entropy": None if episode.entropy is None else _packed(episode.entropy / FULL_ENTROPY),
            }
        )
    return described


def _packed(shares: Array) -> str:
    """Values from 0 to 1 as a byte each, which keeps thousands of episodes to a few megabytes."""
    starts = np.linspace(0, len(shares), min(POINTS, len(shares)), endpoint=False).astype(int)
    levels = np.rint(np.maximum.reduceat(shares, starts).clip(0, 1) * 255)
    return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()
