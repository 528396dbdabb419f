"""What the report says, in order. The page shows these sections, and `export` saves their figures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vla_guard.core.files import write_atomically
from vla_guard.core.wording import counted
from vla_guard.evaluation import sentences, tables
from vla_guard.evaluation.comparison import GUARD
from vla_guard.evaluation.details import Details
from vla_guard.evaluation.report import plots
from vla_guard.evaluation.report.plots import Plot
from vla_guard.evaluation.results import PaperResults, Results, SuiteResults
from vla_guard.evaluation.tables import Table

LONGEST_FILE_NAME = 80


class Section(NamedTuple):
    """A heading, and under it paragraphs, tables and plots."""

    title: str
    parts: Sequence[str | Table | Plot]


def sections(results: Results, details: Details) -> Iterator[Section]:
    """All of the report but its heading, its episodes and its terms."""
    if results["run"] or results["runs"]:
        yield Section("The runs" if results["runs"] else "The run", list(_recorded(results)))
    if not results["suites"]:
        return
    overall = list(_overall(results))
    reasons = _reasons(details)
    target = results["target_false_alarm_rate"]
    if results["guard"]:
        yield Section(
            "The guard beside the timers", [*overall, *_suite(results["suites"][0], target), *reasons]
        )
        return
    yield Section("The guard beside the timers", [*overall, *reasons])
    for suite in results["suites"]:
        parts = list(_suite(suite, target))
        if suite["paper"]:
            parts += _paper(suite, suite["paper"], details.dataset.action_space.names)
        yield Section(suite["name"], parts)
    if results["transfer"]:
        about = "AUROC with parameters tuned on another suite. The paper tuned only on libero_spatial."
        yield Section("Transfer between suites", [about, tables.table_2(results["transfer"])])


def export(results: Results, details: Details, folder: Path) -> None:
    """Write each table as CSV and each plot as SVG and PDF, numbered in the report's order."""
    parts = [
        (section.title, part)
        for section in sections(results, details)
        for part in section.parts
        if not isinstance(part, str)
    ]
    for number, (heading, part) in enumerate(parts, start=1):
        name = f"{number:02}-{file_name(heading, part.title)}"
        if isinstance(part, Table):
            write_atomically(folder / f"{name}.csv", part.as_csv().encode())
            continue
        for kind in ("svg", "pdf"):
            write_atomically(folder / f"{name}.{kind}", part.save(kind))


def file_name(*titles: str) -> str:
    """`titles`, which may hold any text from the data, in letters, digits and hyphens."""
    words = re.findall(r"[a-z0-9]+", " ".join(titles).lower().replace("'", ""))
    return "-".join(words)[-LONGEST_FILE_NAME:].strip("-")


def _recorded(results: Results) -> Iterator[str | Table]:
    if results["runs"]:
        yield tables.runs_table(results["runs"])
    if not results["run"]:
        return
    for name, totals in sentences.each_run(results):
        yield from (line for line in sentences.describe_run(totals, name) if line != results["summary"])
        if totals["alarms_by_reason"]:
            yield from tables.alarm_tables(f" in {name}" if name else "", totals)
    if "stopped" in results["run"]["outcomes"]:
        yield sentences.STOPPING_WARNING


def _overall(results: Results) -> Iterator[str | Table]:
    guard = (results["pooled"] or results["suites"][0]["methods"])[GUARD]
    yield from (
        line for line in (results["comparison"], results["stopping"]) if line and line != results["summary"]
    )
    how = "Each is scored by methods that were calibrated on other episodes."
    if results["guard"]:
        how = "Each timer is allowed as many false alarms on them as the guard raised."
    yield (
        f"The measures are of {counted(guard['episodes'], 'episode')} that ran to their end whatever their "
        f"score, of which {guard['failures']} failed. {how} Small figures are 95% intervals."
    )
    if results["pooled"]:
        yield tables.methods_table("All suites together", results["pooled"])


def _reasons(details: Details) -> list[Table]:
    """The table of why the measured episodes alarmed, if any did."""
    alarmed = [
        each for each in details.episodes() if each.result in ("caught", "false alarm") and each.alarms
    ]
    kinds = [(each.alarms[0].kind, each.result == "false alarm") for each in alarmed]
    explained = [(kind.value, is_false) for kind, is_false in kinds if kind]
    sample = f", in {len(explained)} of {counted(len(kinds), 'alarm')}" if len(explained) < len(kinds) else ""
    return [tables.reasons_table(f"Why the guard alarmed{sample}", explained)] if explained else []


def _suite(suite: SuiteResults, target: float | None) -> Iterator[str | Table | Plot]:
    yield tables.methods_table("By method", suite["methods"])
    if suite["curves"][GUARD]["steps_saved"]:
        yield plots.trade_off("What each threshold would save and cost", suite, target)
    if suite["left_out_tasks"]:
        yield tables.methods_table("On tasks left out of calibration", suite["left_out_tasks"])
    yield tables.tasks_table(suite)


def _paper(suite: SuiteResults, paper: PaperResults, axes: Sequence[str]) -> Iterator[str | Table | Plot]:
    yield tables.table_1(paper["table"])
    published = "The paper has figures for five of the rows."
    if not suite["published_success_rate"]:
        published = "The paper has figures only for LIBERO's suites. If this is one, name it with --suite."
    elif "SW" not in paper["table"]:
        published = "The paper's own figures are all for methods that read entropies, which this data lacks."
    yield (
        f"Of {paper['episodes']} episodes, one half sets the parameters and Youden's threshold, and the "
        f"other half is judged whole. {published}"
    )
    if "tuned" not in paper:
        return
    tuned, sweeps = paper["tuned"], paper["sweeps"]
    yield (
        f"Tuning gave a window of {tuned['window']} and an alpha of {tuned['alpha']}. "
        "The sweeps and scores are of the judged half, and nothing is chosen from them."
    )
    yield plots.sweep("SW by window", "window", sweeps["windows"], sweeps["by_window"])
    yield plots.sweep("ATR by alpha", "alpha", sweeps["alphas"], sweeps["by_alpha"])
    yield plots.sweep_of_both("SW+ATR by window and alpha", sweeps)
    for method, by_outcome in paper["scores"].items():
        yield plots.densities(f"Scores of {method}", by_outcome)
    yield plots.axis_weights("Tuned weights", axes, tuned["beta"])
