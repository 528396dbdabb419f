"""Turn recorded episodes into a guard file."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import InputError

if TYPE_CHECKING:
    from vla_guard.calibration import Calibration

GUARD_SUFFIXES = (".yaml", ".yml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a guard file or a ready guard's name as DATA, only --false-alarms is changed."
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the guard file to write")
    options.add_fitting(parser)
    parser.add_argument(
        "--method",
        default="auto",
        help="auto (the default) adds up the evidence; paper is the paper's score with Youden's threshold; "
        "entropy is that score with bounded false alarms; timer; or the kind of a --score",
    )
    parser.add_argument(
        "--config", help="fix the paper's parameters: a file, or a suite for its Table A1 ones"
    )
    parser.add_argument(
        "--demonstrations",
        nargs="+",
        type=Path,
        metavar="DATA",
        help="a person's episodes of the same tasks, which teach the routes",
    )
    parser.add_argument(
        "--chunk-steps",
        type=options.positive,
        metavar="N",
        help="for a policy that answers in chunks, how many actions of each were executed",
    )


def main(args: argparse.Namespace) -> None:
    from vla_guard.calibration import calibrate
    from vla_guard.episodes import read_episodes
    from vla_guard.guard.file import READY_GUARDS, check_guard_path

    check_guard_path(args.out)
    source = args.data[0]
    is_ready_guard = not source.exists() and (READY_GUARDS / f"{source.name}.yaml").is_file()
    if source.suffix in GUARD_SUFFIXES or is_ready_guard:
        _change_rate(args)
        return
    data = read_episodes(*args.data, space=args.space, outcomes=args.outcomes, state=args.state)
    result = calibrate(
        data.without_entropy() if args.no_entropy else data,
        args.false_alarms,
        method=args.method,
        config=args.config,
        seed=args.seed,
        scores=args.scores,
        demonstrations=args.demonstrations,
        chunk_steps=args.chunk_steps,
    )
    result.guard.save(args.out)
    _print(result, args)


def _change_rate(args: argparse.Namespace) -> None:
    from vla_guard.calibration import with_false_alarms
    from vla_guard.cli import output
    from vla_guard.guard import Guard

    refits = args.config or args.demonstrations or args.chunk_steps or args.space or args.no_entropy
    if len(args.data) > 1 or args.false_alarms is None or refits or args.method != "auto":
        raise InputError("A guard in place of episodes takes --false-alarms and --out, and no other data.")
    guard = with_false_alarms(Guard.load(args.data[0], scores=args.scores), args.false_alarms)
    guard.save(args.out)
    if args.json:
        output.print_json({"threshold": guard.threshold, "false_alarms": args.false_alarms})
    else:
        output.say(
            f"Wrote {args.out}: {args.false_alarms:.1%} false alarms at most, above {guard.threshold:.4g}."
        )


def _print(result: "Calibration", args: argparse.Namespace) -> None:
    from vla_guard.cli import output

    guard, chosen = result.guard, result.chosen
    rate = guard.provenance and guard.provenance.false_alarms
    figures = {c.name: (c.steps_saved, c.recall, c.false_alarms) for c in result.candidates}
    output.notes(result.notes)
    if args.json:
        keys = ("steps_saved", "recall", "false_alarm_rate")
        rows = {
            name: {key: None if math.isnan(value) else value for key, value in zip(keys, row)}
            for name, row in figures.items()
        }
        output.print_json(
            {"chosen": chosen.name, "threshold": guard.threshold, "false_alarms": rate, "candidates": rows}
        )
        return
    in_guard = {c.name for c in result.candidates if any(c.rule is rule for rule in guard.rules)}
    output.table(
        ("", "score", "steps saved", "recall", "false alarms"),
        [
            ("*" * (name in in_guard), name, *map(output.figure, row, (".0%", ".2f", ".1%")))
            for name, row in figures.items()
        ],
    )
    if len(in_guard) > 1:
        output.say("An episode is judged by the first starred score that fits its task and signals.")
    if "entropy" in figures:
        output.say('"entropy" is the paper\'s score.')
    bound = f", for at most {rate:.1%} false alarms" if rate else ""
    output.say(f"Wrote {args.out}: {chosen.name}, alarming above {guard.threshold:.4g}{bound}.")
