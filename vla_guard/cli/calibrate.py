"""Turn recorded episodes into a guard file."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import InputError

if TYPE_CHECKING:
    from vla_guard.calibration import Calibration
    from vla_guard.calibration.bounding import Candidate

GUARD_SUFFIXES = (".yaml", ".yml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a guard file or a ready guard's name as DATA, only --false-alarms is changed."
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the guard file to write")
    options.add_fitting(parser, needs_data=False)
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
        help="a person's episodes of the same tasks, which teach the routes. With no DATA they make "
        "a guard alone, which claims no false-alarm rate",
    )
    parser.add_argument(
        "--chunk-steps",
        type=options.positive,
        metavar="N",
        help="for a policy that answers in chunks, how many actions of each were executed",
    )


def main(args: argparse.Namespace) -> None:
    from vla_guard.calibration import calibrate
    from vla_guard.episodes import Data, read_episodes
    from vla_guard.episodes.lerobot import find_data_sets
    from vla_guard.guard.file import check_guard_path

    check_guard_path(args.out)
    if args.data and _names_a_guard(args.data[0]):
        _change_rate(args)
        return
    data = None
    demonstrations: Data | None = args.demonstrations
    if args.data:
        data = read_episodes(*args.data, space=args.space, outcomes=args.outcomes, state=args.state)
        data = data.without_entropy() if args.no_entropy else data
    if args.demonstrations and args.state:
        demonstrations = read_episodes(
            *args.demonstrations, space=args.space, outcomes="success", state=args.state
        )
    # `--outcomes success` is how a LeRobot data set is declared to hold demonstrations.
    is_taught = args.outcomes == "success" and all(find_data_sets(path) for path in args.data)
    if data and is_taught and not demonstrations and all(episode.success for episode in data.episodes):
        data, demonstrations = None, data
    result = calibrate(
        data,
        args.false_alarms,
        method=args.method,
        config=args.config,
        seed=args.seed,
        space=args.space,
        scores=args.scores,
        demonstrations=demonstrations,
        chunk_steps=args.chunk_steps,
    )
    result.guard.save(args.out)
    _print(result, args)


def _names_a_guard(source: Path) -> bool:
    from vla_guard.guard.file import READY_GUARDS

    is_ready_guard = not source.exists() and (READY_GUARDS / f"{source.name}.yaml").is_file()
    return source.suffix in GUARD_SUFFIXES or is_ready_guard


def _change_rate(args: argparse.Namespace) -> None:
    from vla_guard.calibration import with_false_alarms
    from vla_guard.cli import output
    from vla_guard.guard import Guard

    refits = args.config or args.demonstrations or args.chunk_steps or args.space or args.no_entropy
    if len(args.data) > 1 or args.false_alarms is None or refits or args.method != "auto":
        raise InputError("A guard in place of episodes takes --false-alarms and --out, and no other data.")
    guard = with_false_alarms(Guard.load(args.data[0], scores=args.scores), args.false_alarms)
    guard.save(args.out)
    rate = guard.provenance.false_alarms if guard.provenance else args.false_alarms
    if args.json:
        output.print_json({"threshold": guard.threshold, "false_alarms": rate})
    else:
        output.say(f"Wrote {args.out}, alarming above {guard.threshold:.4g}{_promise(rate)}.")


def _print(result: "Calibration", args: argparse.Namespace) -> None:
    from vla_guard.cli import output

    guard, chosen = result.guard, result.chosen
    rate = guard.provenance.false_alarms if guard.provenance else None
    output.notes(result.notes)
    if args.json:
        output.print_json(
            {
                "chosen": chosen.name,
                "threshold": guard.threshold,
                "false_alarms": rate,
                "candidates": {candidate.name: _figures(candidate) for candidate in result.candidates},
                "signs": [sign._asdict() for sign in result.signs],
            }
        )
        return
    if result.signs:
        output.say("Active signs: " + ", ".join(sign.name for sign in result.signs if sign.active) + ".")
        for sign in result.signs:
            if not sign.active:
                output.say(f"Off: {sign.name} ({sign.remedy}).")
    if any(not math.isnan(candidate.steps_saved) for candidate in result.candidates):
        _print_comparison(result)
    else:
        output.say("There are no failures here, so how early the guard alarms was not measured.")
    output.say(f"Wrote {args.out}: {chosen.name}, alarming above {guard.threshold:.4g}{_promise(rate)}.")


def _print_comparison(result: "Calibration") -> None:
    from vla_guard.cli import output

    rows = []
    for candidate in result.candidates:
        star = "*" if any(candidate.rule is rule for rule in result.guard.rules) else ""
        figures = (candidate.steps_saved, candidate.recall, candidate.false_alarms)
        rows.append((star, candidate.name, *map(output.figure, figures, (".0%", ".2f", ".1%"))))
    output.table(("", "score", "steps saved", "recall", "false alarms"), rows)
    if len(result.guard.rules) > 1:
        output.say("An episode is judged by the first starred score that fits its task and signals.")
    if any(candidate.name == "entropy" for candidate in result.candidates):
        output.say('"entropy" is the paper\'s score.')


def _figures(candidate: "Candidate") -> dict[str, float | None]:
    figures = {
        "steps_saved": candidate.steps_saved,
        "recall": candidate.recall,
        "false_alarm_rate": candidate.false_alarms,
    }
    return {name: None if math.isnan(value) else value for name, value in figures.items()}


def _promise(rate: float | None) -> str:
    return f", for at most {rate:.1%} false alarms" if rate else ""
