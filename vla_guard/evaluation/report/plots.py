"""The report's figures, as inline SVG: one small panel each, so that they can be read on a phone."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import cycle
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vla_guard.evaluation.methods import GUARD, TASK_TIMER, TIMER
from vla_guard.evaluation.metrics import CURVE_END

BLUE, RED, GREY, GREEN, INK = "#1f5fbf", "#c4352b", "#6b7280", "#1a7f55", "#1b1f24"
# Each colour becomes one of report.css's variables, so that a figure follows the reader's light or dark.
_VARIABLES = {BLUE: "blue", RED: "red", GREY: "grey", GREEN: "green", INK: "ink"}
_LINES = {GUARD: (BLUE, "-"), TIMER: (GREY, "-"), TASK_TIMER: (GREY, "--")}
_OTHER_LINES = [(RED, "-"), (GREEN, "-"), (RED, ":"), (GREEN, ":")]
# In inches. On a phone, a label of 10 points is then about 13 pixels high.
PANEL = (3.8, 2.9)
HISTOGRAM_BINS = 24
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vla-guard",
    # Names come from the user's data, and a $ in one starts no formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}

Arguments = ParamSpec("Arguments")


def _panel(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    """Turns a function that draws on axes into one that returns the SVG."""

    @wraps(draw)
    def as_svg(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
        file = io.StringIO()
        with matplotlib.rc_context(_STYLE):
            figure = Figure(PANEL, layout="constrained")
            draw(figure.subplots(), *args, **kwargs)
            no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(file, format="svg", transparent=True, metadata=no_metadata)
        svg = "<svg" + file.getvalue().partition("<svg")[2]
        for colour, name in _VARIABLES.items():
            svg = svg.replace(f": {colour}", f": var(--{name})")
        return Markup(svg)

    return as_svg


@_panel
def trade_off(
    axes: Axes, curves: dict[str, dict[str, list[float]]], guard: dict[str, Any], target: float | None
) -> None:
    """Steps saved against false alarms, with `guard`'s measures as a dot and `target` as a line."""
    others = cycle(_OTHER_LINES)
    for name, curve in curves.items():
        colour, style = _LINES.get(name) or next(others)
        rates, saved = curve["false_alarm_rate"], curve["steps_saved"]
        axes.step([*rates, 1], [*saved, saved[-1]], style, where="post", color=colour, label=name)
    point = (guard["false_alarm_rate"], guard["steps_saved"])
    axes.plot(*point, "o", color=BLUE, markeredgecolor=INK, clip_on=False, label="its threshold")
    if target:
        axes.axvline(target, color=GREY, linewidth=0.8, linestyle=":", label="target")
    right = max(CURVE_END, point[0], *curves[GUARD]["false_alarm_rate"])
    axes.set(xlabel="false alarms", ylabel="steps saved", xlim=(0, right), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.42, 1),
        ncols=3,
        columnspacing=0.7,
        handlelength=1.2,
        handletextpad=0.4,
    )


@_panel
def sweep(axes: Axes, title: str, parameter: str, values: list[float], aurocs: list[float]) -> None:
    axes.plot(values, aurocs, "o-", color=BLUE)
    axes.set(title=title, xlabel=parameter, ylabel="AUROC")


@_panel
def sweep_of_both(axes: Axes, sweeps: dict[str, Any]) -> None:
    cells = axes.pcolormesh(sweeps["windows"], sweeps["alphas"], sweeps["grid"], edgecolor="face")
    scale: Any = axes.figure.colorbar(cells, label="AUROC")
    scale.solids.set(rasterized=False, edgecolor="face")
    axes.set(title="SW+ATR", xlabel="window", ylabel="alpha")


@_panel
def densities(axes: Axes, name: str, by_outcome: dict[str, list[float]]) -> None:
    everything = np.concatenate(list(by_outcome.values()))
    edges = np.histogram_bin_edges(everything, HISTOGRAM_BINS).tolist()
    for (outcome, values), colour in zip(by_outcome.items(), (BLUE, RED)):
        axes.hist(values, edges, density=True, histtype="stepfilled", alpha=0.55, color=colour, label=outcome)
    axes.set(title=name, xlabel="score", ylabel="density", yticks=[])
    axes.legend()


@_panel
def axis_weights(axes: Axes, names: Sequence[str], beta: list[float]) -> None:
    axes.barh(names, beta, color=BLUE)
    axes.set(title="tuned weights", xlabel="beta")
    axes.invert_yaxis()
