"""Send recorded actions through the simulator again, with or without a guard."""

import argparse
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=Path, help="a run's folder, or a table that names each scene"
    )
    parser.add_argument(
        "--only",
        type=options.positions_or_names,
        metavar="WHICH",
        help="by position from 0, such as 0,3,5-7, or by name",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="record the replay in this folder")
    options.add_space(parser)
    options.add_playing(parser)


def main(args: argparse.Namespace) -> int:
    with needs_extra("sim"):
        from vla_guard.cli import run_output
        from vla_guard.rollout.runs import replay

    with run_output.ProgressBar() as progress:
        episodes = replay(
            args.data,
            args.out,
            only=args.only,
            space=args.space,
            listener=progress,
            **options.playing_options(args),
        )
    return run_output.summarise(episodes, args.json, args.guard, args.scores)
