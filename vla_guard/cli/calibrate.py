"""Turn recorded episodes into a guard file."""

import argparse
import math
from pathlib import Path

from vla_guard.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the guard file to write")
    options.add_fitting(parser)
    parser.add_argument(
        "--method",
        choices=("auto", "paper", "entropy", "timer"),
        default="auto",
        help="auto picks a combination of scores; paper is the paper's score with Youden's threshold; "
        "entropy is that score with bounded false alarms",
    )
    parser.add_argument(
        "--config", help="fix the paper's parameters: a file, or a suite for its Table A1 ones"
    )


def main(args: argparse.Namespace) -> None:
    from vla_guard.calibration import calibrate
    from vla_guard.cli import output
    from vla_guard.episodes import read_episodes
    from vla_guard.guard.file import check_guard_path

    check_guard_path(args.out)
    data = read_episodes(*args.data, space=args.space)
    data = data.without_entropy() if args.no_entropy else data
    result = calibrate(data, args.false_alarms, method=args.method, config=args.config, seed=args.seed)
    result.guard.save(args.out)
    figures = {c.name: (c.steps_saved, c.recall, c.false_alarms) for c in result.candidates}

    output.notes(result.notes)
    if args.json:
        keys = ("steps_saved", "recall", "false_alarm_rate")
        rows = {
            name: {k: None if math.isnan(v) else v for k, v in zip(keys, row)}
            for name, row in figures.items()
        }
        output.print_json(
            {"chosen": result.chosen.name, "threshold": result.guard.threshold, "candidates": rows}
        )
        return
    output.table(
        ("", "score", "steps saved", "recall", "false alarms"),
        [
            ("*" * (name == result.chosen.name), name, *map(output.figure, row, (".0%", ".2f", ".1%")))
            for name, row in figures.items()
        ],
    )
    if "entropy" in figures:
        output.say('"entropy" is the paper\'s score.')
    output.say(f"Wrote {args.out}: {result.chosen.name}, alarming above {result.guard.threshold:.4g}.")
