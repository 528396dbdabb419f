"""The report's figures, as inline SVG. None of them draws text that came from the user's data."""

import io
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vla_guard.core.actions import axis_names

BLUE, RED, GREY = "#1f5fbf", "#c4352b", "#6b7280"
_LINES = {"guard": (BLUE, "-"), "timer": (GREY, "-"), "per-task timer": (GREY, "--")}


def trade_off(curves: dict[str, dict[str, list[float]]]) -> Markup:
    figure, (axes,) = _panels(1, width=6.2)
    for name, curve in curves.items():
        colour, style = _LINES.get(name, (RED, "-"))
        axes.step(
            curve["false_alarm_rate"], curve["steps_saved"], style, where="post", color=colour, label=name
        )
    axes.set(xlabel="false alarms", ylabel="steps saved", xlim=(0, 0.3), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False, ncols=2)
    return _svg(figure)


def sweeps(sweeps: dict[str, Any]) -> Markup:
    figure, (by_window, by_alpha, both) = _panels(3)
    windows, alphas = sweeps["windows"], sweeps["alphas"]
    by_window.plot(windows, sweeps["by_window"], "o-", color=BLUE)
    by_window.set(title="SW", xlabel="window", ylabel="AUROC")
    by_alpha.plot(alphas, sweeps["by_alpha"], "o-", color=BLUE)
    by_alpha.set(title="ATR", xlabel="alpha")
    scale: Any = figure.colorbar(both.pcolormesh(windows, alphas, sweeps["grid"]), label="AUROC")
    # The page's security policy allows no images, embedded ones included.
    scale.solids.set(rasterized=False, edgecolor="face")
    both.set(title="SW+ATR", xlabel="window", ylabel="alpha")
    return _svg(figure)


def densities_and_weights(scores: dict[str, dict[str, list[float]]], beta: list[float]) -> Markup:
    figure, (*panels, weights) = _panels(len(scores) + 1)
    for axes, (name, by_outcome) in zip(panels, scores.items()):
        everything = np.concatenate(list(by_outcome.values()))
        # Padded, since equal scores would leave no room for bins.
        edges = np.linspace(everything.min() - 1e-6, everything.max() + 1e-6, 25)
        for (outcome, values), colour in zip(by_outcome.items(), (BLUE, RED)):
            axes.hist(
                values, edges, density=True, histtype="stepfilled", alpha=0.55, color=colour, label=outcome
            )
        axes.set(title=name, xlabel="score", ylabel="density", yticks=[])
    panels[0].legend(frameon=False)
    weights.barh(axis_names(len(beta)), beta, color=BLUE)
    weights.set(title="tuned weights", xlabel="beta")
    weights.invert_yaxis()
    return _svg(figure)


def _panels(count: int, width: float = 10.5) -> tuple[Figure, list[Any]]:
    figure = Figure((width, 3.1), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vla-guard"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
