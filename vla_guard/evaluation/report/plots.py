"""The report's plots. Each is one small panel, so that it can be read on a phone or in a paper's column."""

import io
import re
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vla_guard.evaluation.comparison import GUARD
from vla_guard.evaluation.metrics import CURVE_END
from vla_guard.evaluation.results import SuiteResults, Sweeps
from vla_guard.evaluation.timers import TASK_TIMER, TIMER

BLUE, RED, GREY, GREEN, INK = "#1f5fbf", "#c4352b", "#6b7280", "#1a7f55", "#1b1f24"
# Each colour becomes one of report.css's variables, so that a figure follows the reader's light or dark.
_VARIABLES = {BLUE: "blue", RED: "red", GREY: "grey", GREEN: "green", INK: "ink"}
_LINES = {GUARD: (BLUE, "-"), TIMER: (GREY, "-"), TASK_TIMER: (GREY, "--")}
_OTHER_LINES = [(RED, "-"), (GREEN, "-"), (RED, ":"), (GREEN, ":")]
# In inches. On a phone, a label of 10 points is then about 13 pixels high.
PANEL = (3.8, 2.9)
HISTOGRAM_BINS = 24
_STYLE: Any = {
    # Publishers refuse the Type 3 fonts that Matplotlib puts in a PDF by default.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "vla-guard",
    # Names come from the user's data, and a $ in one starts no formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.columnspacing": 0.7,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}


class Plot(NamedTuple):
    """`title` is its caption and names its files. `draw` draws it on the axes that it is given."""

    title: str
    draw: Callable[[Axes], None]

    def save(self, kind: str) -> bytes:
        """The plot as a file of this `kind`: "svg" or "pdf"."""
        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            figure = Figure(PANEL, layout="constrained")
            self.draw(figure.subplots())
            figure.savefig(file, format=kind, transparent=True)
        return file.getvalue()


def for_the_page(file: bytes) -> Markup:
    """A plot's SVG file as an element of the page, in the page's colours."""
    svg = re.sub(r"\A.*?(?=<svg)|<metadata>.*?</metadata>", "", file.decode(), flags=re.DOTALL)
    for colour, name in _VARIABLES.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return Markup(svg)


def trade_off(title: str, suite: SuiteResults, target: float | None) -> Plot:
    """Steps saved against false alarms, with the guard's own threshold as a dot and `target` as a line."""

    def draw(axes: Axes) -> None:
        others = cycle(_OTHER_LINES)
        for name, curve in suite["curves"].items():
            colour, style = _LINES.get(name) or next(others)
            rates, saved = curve["false_alarm_rate"], curve["steps_saved"]
            axes.step([*rates, 1], [*saved, saved[-1]], style, where="post", color=colour, label=name)
        guard = suite["methods"][GUARD]
        point = (guard["false_alarm_rate"], guard["steps_saved"])
        axes.plot(*point, "o", color=BLUE, markeredgecolor=INK, clip_on=False, label="its threshold")
        if target:
            axes.axvline(target, color=GREY, linewidth=0.8, linestyle=":", label="target")
        right = max(CURVE_END, point[0], *suite["curves"][GUARD]["false_alarm_rate"])
        axes.set(xlabel="false alarms", ylabel="steps saved", xlim=(0, right), ylim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="lower center", bbox_to_anchor=(0.42, 1), ncols=3)

    return Plot(title, draw)


def sweep(title: str, parameter: str, values: Sequence[float], aurocs: list[float]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.plot(values, aurocs, "o-", color=BLUE)
        axes.set(xlabel=parameter, ylabel="AUROC")

    return Plot(title, draw)


def sweep_of_both(title: str, sweeps: Sweeps) -> Plot:
    def draw(axes: Axes) -> None:
        cells = axes.pcolormesh(sweeps["windows"], sweeps["alphas"], sweeps["grid"], edgecolor="face")
        scale: Any = axes.figure.colorbar(cells, label="AUROC")
        scale.solids.set(rasterized=False, edgecolor="face")
        axes.set(xlabel="window", ylabel="alpha")

    return Plot(title, draw)


def densities(title: str, by_outcome: dict[str, list[float]]) -> Plot:
    def draw(axes: Axes) -> None:
        edges = np.histogram_bin_edges(np.concatenate(list(by_outcome.values())), HISTOGRAM_BINS).tolist()
        for (name, values), colour in zip(by_outcome.items(), (BLUE, RED)):
            axes.hist(
                values, edges, density=True, histtype="stepfilled", alpha=0.55, color=colour, label=name
            )
        axes.set(xlabel="score", ylabel="density", yticks=[])
        axes.legend()

    return Plot(title, draw)


def axis_weights(title: str, names: Sequence[str], beta: list[float]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.barh(names, beta, color=BLUE)
        axes.set(xlabel="beta")
        axes.invert_yaxis()

    return Plot(title, draw)
