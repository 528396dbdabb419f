"""Options that several commands share, and the types of their values."""

import argparse
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

DATA_HELP = "a run's folder, a LeRobot data set, a folder of SAFE's CSV files, or a CSV or Parquet table"
MAX_SELECTED = 100_000


def numbers(text: str) -> list[int]:
    """0,3,5-7 is [0, 3, 5, 6, 7]."""
    chosen: set[int] = set()
    for piece in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:\s*-\s*(\d+))?\s*", piece)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < span.stop - span.start <= MAX_SELECTED:
            raise argparse.ArgumentTypeError(f"{piece!r} is not a number or a range such as 0-9")
        chosen.update(span)
    return sorted(chosen)


def positions_or_names(text: str) -> list[int | str]:
    """Like `numbers`, but any piece that is no number or range is a name."""
    chosen: list[int | str] = []
    for piece in text.split(","):
        is_range = re.fullmatch(r"[\d\s-]+", piece) and not re.match(r"\s*0\d", piece)
        chosen += numbers(piece) if is_range else [piece.strip()]
    return chosen


def own_score(text: str) -> type:
    """The class that MODULE:CLASS names. As for `python -m`, the module may be in the current folder."""
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no MODULE:CLASS that can be imported: {error}"
        ) from error


def count_or_numbers(text: str) -> list[int]:
    return numbers(f"0-{positive(text) - 1}" if text.strip().isdigit() else text)


def positive(text: str) -> int:
    if not text.strip().isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def whole(text: str) -> int:
    return 0 if text.strip() == "0" else positive(text)


def rate(text: str) -> float:
    """0.05, 0,05 or 5%."""
    return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print JSON, and nothing else, on standard output"
    )


def add_space(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--space",
        help="what the actions mean, where the data does not say: libero, bridge, or a file "
        "(default: relative moves and one gripper, last)",
    )


def add_outcomes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--outcomes",
        help="how the unlabelled episodes ended: success, failure, "
        "failed=3,7-9 (and the rest succeeded), or a CSV file with the columns episode and success",
    )


def add_scores(parser: Any) -> None:
    parser.add_argument(
        "--score",
        dest="scores",
        type=own_score,
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="a score of your own",
    )


def add_fitting(parser: argparse.ArgumentParser, needs_data: bool = True) -> None:
    parser.add_argument("data", nargs="+" if needs_data else "*", metavar="DATA", type=Path, help=DATA_HELP)
    parser.add_argument(
        "--false-alarms",
        type=rate,
        metavar="RATE",
        help="the share of successes that may alarm (default 0.05)",
    )
    parser.add_argument("--no-entropy", action="store_true", help="use the actions alone")
    add_space(parser)
    add_outcomes(parser)
    parser.add_argument(
        "--state",
        choices=("libero", "joints", "none"),
        help="how a LeRobot data set's state vector is laid out (default: as its axes' names say)",
    )
    add_scores(parser)
    parser.add_argument("--seed", type=whole, default=0)
    add_json(parser)


def add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument("--device", help="cuda (the default), cuda:N or cpu")
    group.add_argument(
        "--dtype",
        choices=("bfloat16", "float16", "float32"),
        help="default: bfloat16 on CUDA, float16 before Ampere",
    )
    group.add_argument(
        "--batch-size", type=positive, metavar="N", help="the most actions in one forward pass"
    )
    group.add_argument("--allow-other-model", action="store_true", help="use a guard made for another model")


def add_retries_and_notify(parser: Any) -> None:
    parser.add_argument(
        "--retries",
        type=positive,
        metavar="N",
        help="the most retries in an episode (default with --on-alarm retry: 4). With --on-alarm handoff, "
        "the operator is needed only after the last",
    )
    parser.add_argument(
        "--notify",
        action="append",
        metavar="URL",
        help="send each alarm that is not retried to a phone or a chat, by one of Apprise's URLs",
    )


def add_playing(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    guard = parser.add_argument_group("the guard")
    guard.add_argument("--guard", help="a file from `vla-guard calibrate`, or a suite's name for a ready one")
    add_scores(guard)
    guard.add_argument("--on-alarm", choices=("log", "stop", "retry", "handoff"), help="default: stop")
    add_retries_and_notify(guard)
    guard.add_argument(
        "--run-on",
        type=rate,
        default=0.0,
        metavar="SHARE",
        help="let this share of episodes, drawn at random, run on whatever the guard says",
    )
    guard.add_argument(
        "--operator",
        choices=("browser", "scripted"),
        default="browser",
        help="who takes over (default: browser)",
    )
    guard.add_argument(
        "--operator-timeout",
        type=positive,
        default=60,
        metavar="S",
        help="seconds of silence that end an episode",
    )
    guard.add_argument("--port", type=whole, default=0, help="of the operator's page (default: any free one)")
    simulator = parser.add_argument_group("the simulator")
    simulator.add_argument("--video", action="store_true", help="save an MP4 of each episode")
    simulator.add_argument("--frames", action="store_true", help="record the policy's image at every step")
    simulator.add_argument(
        "--max-steps", type=positive, metavar="N", help="default: the suite's official limit"
    )
    simulator.add_argument("--workers", type=whole, metavar="N", help="simulator processes; 0 uses this one")
    simulator.add_argument(
        "--assets", type=Path, metavar="DIR", help="LIBERO's 3D assets (default: from the Hub)"
    )


def playing_options(args: argparse.Namespace) -> dict[str, Any]:
    """The values of `add_playing`'s options, as `run` and `replay` take them."""
    guard = [
        "guard",
        "scores",
        "on_alarm",
        "retries",
        "notify",
        "run_on",
        "operator",
        "operator_timeout",
        "port",
    ]
    simulator = ["video", "frames", "max_steps", "workers", "assets"]
    return {name: getattr(args, name) for name in guard + simulator}


def device_for(args: argparse.Namespace, checkpoint: str) -> str:
    return args.device or ("cpu" if checkpoint == "demo" else "cuda")
