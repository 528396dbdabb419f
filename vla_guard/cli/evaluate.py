"""Report on a guarded run, measure a guard against a timer or, with no guard, run the paper's study."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import InputError

if TYPE_CHECKING:
    from vla_guard.evaluation.results import Results

DEFAULT_REPORT = Path("vla-guard-report.html")
# Where there is no terminal to draw a bar on, progress is a line at most this often.
SECONDS_BETWEEN_LINES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fitting(parser)
    parser.add_argument("--guard", help="measure this guard: a file, or a suite's name for a ready one")
    parser.add_argument(
        "--chunk-steps",
        type=options.positive,
        metavar="N",
        help="for a study of a policy that answers in chunks, how many actions of each were executed",
    )
    parser.add_argument("--study", action="store_true", help="run the study even on a guarded run")
    parser.add_argument("--suite", help="the LIBERO suite of data that names none, for the paper's figures")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help=f"the HTML report (default: {DEFAULT_REPORT}; none with --json)",
    )
    parser.add_argument(
        "--export", type=Path, metavar="DIR", help="save the tables as CSV, and the plots as SVG and PDF"
    )


def main(args: argparse.Namespace) -> None:
    from vla_guard.cli import output
    from vla_guard.episodes import read_episodes
    from vla_guard.evaluation.evaluating import check_export_folder, check_report_path, evaluate

    if args.guard and args.false_alarms is not None:
        raise InputError("A guard's threshold is fixed. For another rate, calibrate with --false-alarms.")
    report = args.report or (None if args.json else DEFAULT_REPORT)
    if report:
        check_report_path(report)
    if args.export:
        check_export_folder(args.export)
    data = read_episodes(*args.data, space=args.space, outcomes=args.outcomes, state=args.state)
    with _progress_bar() as progress:
        evaluation = evaluate(
            data.without_entropy() if args.no_entropy else data,
            args.guard,
            args.false_alarms,
            seed=args.seed,
            scores=args.scores,
            chunk_steps=args.chunk_steps,
            study=args.study,
            suite=args.suite,
            progress=progress,
        )
        if report:
            evaluation.write_report(report, progress)
        if args.export:
            evaluation.export(args.export)

    output.notes(evaluation.figures["notes"])
    if args.json:
        output.print_json(evaluation.results)
    else:
        _print_short_form(evaluation.figures)
        output.say(f"Intervals, plots and every episode: {report}")


def _print_short_form(results: "Results") -> None:
    from vla_guard.cli import output
    from vla_guard.evaluation.sentences import describe_run, each_run
    from vla_guard.evaluation.tables import methods_table, runs_table

    output.say(results["summary"], "bold")
    about_runs = [line for name, totals in each_run(results) for line in describe_run(totals, name)]
    for line in (*about_runs, results["comparison"], results["stopping"]):
        if line and line != results["summary"]:
            output.say(line)
    output.say()
    tables = [runs_table(results["runs"])] if results["runs"] else []
    for suite in results["suites"]:
        tables.append(methods_table(f"{suite['name']} ({suite['episodes']})", suite["methods"], brief=True))
    if results["pooled"]:
        tables.append(methods_table("all suites together", results["pooled"], brief=True))
    for title, subject, columns, rows in tables:
        # One word to a line keeps the columns narrow.
        headings = [subject, *(column.heading.replace(" ", "\n") for column in columns)]
        cells = [[name, *(column.show(row.get(column.key)) for column in columns)] for name, row in rows]
        output.table(headings, cells, title)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from vla_guard.cli import output

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=output.err, transient=True, disable=not output.err.is_terminal) as bar:
        task = bar.add_task("scoring", total=None)
        said_at = time.monotonic()

        def show(doing: str, done: int, total: int) -> None:
            nonlocal said_at
            bar.update(task, description=output.plain(doing), completed=done, total=total)
            if bar.disable and time.monotonic() - said_at > SECONDS_BETWEEN_LINES:
                output.err.print(output.plain(f"{doing}: {done} of {total}"), soft_wrap=True)
                said_at = time.monotonic()

        yield show
