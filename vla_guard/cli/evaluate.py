"""Report on a guarded run, measure a guard against a timer or, with no guard, run the paper's study."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_guard.cli import options
from vla_guard.core.errors import InputError

COLUMNS = {
    "steps saved": ("steps_saved", ".0%"),
    "false alarms": ("false_alarm_rate", ".1%"),
    "recall": ("recall", ".2f"),
    "alarm step": ("alarm_step", ".0f"),
    "AUROC": ("auroc", ".3f"),
    "truncated": ("auroc_truncated", ".3f"),
}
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


def main(args: argparse.Namespace) -> None:
    from vla_guard.cli import output
    from vla_guard.episodes import read_episodes
    from vla_guard.evaluation.evaluating import check_report_path, evaluate

    if args.guard and args.false_alarms is not None:
        raise InputError("A guard's threshold is fixed. For another rate, calibrate with --false-alarms.")
    report = args.report or (None if args.json else DEFAULT_REPORT)
    if report:
        check_report_path(report)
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

    output.notes(evaluation.results["notes"])
    if args.json:
        output.print_json(evaluation.results)
    else:
        _print_short_form(evaluation.results)
        output.say(f"Intervals, plots and every episode: {report}")


def _print_short_form(results: dict[str, Any]) -> None:
    from vla_guard.cli import output
    from vla_guard.evaluation.totals import describe_run

    output.say(results["summary"], "bold")
    for sentence in [*(describe_run(results["run"]) if results["run"] else ()), results["comparison"]]:
        if sentence and sentence != results["summary"]:
            output.say(sentence)
    output.say()
    headers = ["method", *(name.replace(" ", "\n") for name in COLUMNS)]
    for suite in results["suites"]:
        rows = [
            [name, *(output.figure(row[key], spec) for key, spec in COLUMNS.values())]
            for name, row in suite["methods"].items()
        ]
        output.table(headers, rows, f"{suite['name']} ({suite['episodes']})")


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
