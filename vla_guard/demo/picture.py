"""The demo's plot: each episode's score against the threshold, between pictures of how they ended."""

import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from vla_guard.episodes.record import Episode
from vla_guard.evaluation.report.plots import BLUE, GREY, RED
from vla_guard.rollout.video import VideoFrame


def draw_scores(episodes: list[Episode], videos: list[list[VideoFrame]], threshold: float) -> bytes:
    """The bytes of a PNG file. Each episode ran to its end, and its video ends where the guard stops it."""
    figure = Figure((11, 3.2), layout="constrained")
    plot, *panels = figure.subplots(1, 3, width_ratios=(1.9, 1, 1))
    plot.axhline(threshold, color=GREY, linestyle="--", label="threshold")
    for episode, video, panel in zip(episodes, videos, panels):
        scores, last = np.asarray(episode.scores), video[-1].step
        colour, title = (
            (BLUE, "success, left alone") if episode.success else (RED, f"failure, stopped at step {last}")
        )
        plot.plot(scores[: last + 1], color=colour, linewidth=2, label=title)
        if not episode.success:
            plot.plot(range(last, len(scores)), scores[last:], color=colour, alpha=0.3, label="with no guard")
            plot.plot(last, scores[last], "o", color=colour)
        panel.imshow(Image.open(io.BytesIO(video[-1].jpeg)))
        panel.set_title(title, color=colour, fontsize=11)
        panel.text(0.5, -0.03, f'"{episode.task}"', transform=panel.transAxes, ha="center", va="top")
    for panel in panels:
        panel.set_axis_off()
    plot.set(xlabel="step", ylabel="risk score")
    plot.set_title("The demo policy, a small stand-in for OpenVLA", fontsize=11)
    plot.spines[["top", "right"]].set_visible(False)
    plot.legend(frameon=False, fontsize=9)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=110)
    return encoded.getvalue()
