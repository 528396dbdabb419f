"""Fills the report's template."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from vla_guard.core.wording import counted
from vla_guard.evaluation.details import Details
from vla_guard.evaluation.progress import Progress
from vla_guard.evaluation.report.media import data_url
from vla_guard.evaluation.report.plots import for_the_page
from vla_guard.evaluation.report.sections import file_name, sections
from vla_guard.evaluation.report.viewer_data import viewer_data
from vla_guard.evaluation.results import Results
from vla_guard.evaluation.sources import model_name


def render(results: Results, details: Details, folder: Path, progress: Progress | None) -> str:
    """The page's HTML. `folder` is where it will lie, from which large videos are linked."""
    templates = Environment(
        loader=PackageLoader("vla_guard.evaluation.report", "static"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    helpers = (counted, model_name, data_url, file_name, for_the_page)
    templates.globals.update({helper.__name__: helper for helper in helpers})
    episodes = details.episodes(progress)
    scorers = {id(each.rule): each.rule.scorer for each in episodes if each.rule}.values()
    meanings = {name: meaning for scorer in scorers for name, meaning in scorer.evidence_meanings().items()}
    plotted = {name for each in episodes for name in each.evidence}
    return templates.get_template("report.html").render(
        results=results,
        calibration=details.guard and details.guard.provenance,
        sections=list(sections(results, details)),
        viewer=viewer_data(details, folder),
        evidence_meanings={name: meaning for name, meaning in meanings.items() if name in plotted},
    )
