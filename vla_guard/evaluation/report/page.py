"""An evaluation as one HTML file that loads nothing from the network."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vla_guard.evaluation.progress import Progress
from vla_guard.evaluation.report import plots
from vla_guard.evaluation.report.viewer_data import viewer_data
from vla_guard.evaluation.stories import Storyteller
from vla_guard.evaluation.totals import STOPPING_WARNING, describe_run


def render(results: dict[str, Any], storyteller: Storyteller, folder: Path, progress: Progress | None) -> str:
    """The page's HTML. `folder` is where it will lie, from which large videos are linked."""
    templates = Environment(
        loader=PackageLoader("vla_guard.evaluation.report", "static"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.get_template("report.html").render(
        results=results,
        run_sentences=describe_run(results["run"]) if results["run"] else [],
        stopping_warning=STOPPING_WARNING,
        viewer=viewer_data(storyteller, folder, progress),
        plots=plots,
    )
