"""Measure a guard against a timer or, with no guard, run the paper's whole study."""

import argparse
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fitting(parser)
    parser.add_argument("--guard", type=Path, metavar="FILE", help="score this guard, and skip the study")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help=f"the HTML report (default: {DEFAULT_REPORT}; none with --json)",
    )


def main(args: argparse.Namespace) -> None:
    from vla_guard.calibration import DEFAULT_RATE
    from vla_guard.cli import output
    from vla_guard.episodes import read_episodes
    from vla_guard.evaluation.evaluating import check_report_path, evaluate
    from vla_guard.guard import Guard

    if args.guard and args.false_alarms is not None:
        raise InputError(
            "A guard's threshold is fixed. For another rate, calibrate again with --false-alarms."
        )
    report = args.report or (None if args.json else DEFAULT_REPORT)
    if report:
        check_report_path(report)
    guard = Guard.load(args.guard, scores=args.scores) if args.guard else None
    data = read_episodes(*args.data, space=args.space)
    rate = DEFAULT_RATE if args.false_alarms is None else args.false_alarms
    evaluation = evaluate(data.without_entropy() if args.no_entropy else data, guard, rate, seed=args.seed)
    if report:
        evaluation.write_report(report)

    output.notes(evaluation.results["notes"])
    if args.json:
        output.print_json(evaluation.results)
        return
    output.say(evaluation.summary, "bold")
    output.say()
    headers = ["method", *(name.replace(" ", "\n") for name in COLUMNS)]
    for suite in evaluation.results["suites"]:
        output.table(headers, _rows(suite["methods"]), f"{suite['name']} ({suite['episodes']})")
    output.say(f"Intervals, plots and every episode: {report}")


def _rows(methods: dict[str, dict[str, Any]]) -> list[list[str]]:
    from vla_guard.cli.output import figure

    return [
        [name, *(figure(row[key], spec) for key, spec in COLUMNS.values())] for name, row in methods.items()
    ]
