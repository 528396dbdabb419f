"""Write a run, or only its corrections, as a LeRobot data set."""

import argparse
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder, best recorded with --frames")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--corrections-only", action="store_true", help="only what a person steered, each stretch an episode"
    )
    parser.add_argument(
        "--successes-only",
        action="store_true",
        help="only episodes whose task was done, with help or without",
    )
    parser.add_argument("--fps", type=float, help="steps a second (default: the run's control rate)")
    parser.add_argument(
        "--camera", default="image", metavar="NAME", help="save frames as observation.images.NAME"
    )
    options.add_outcomes(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from vla_guard.cli import output
    from vla_guard.episodes.lerobot import export_lerobot

    export = export_lerobot(
        args.run,
        args.out,
        corrections_only=args.corrections_only,
        successes_only=args.successes_only,
        fps=args.fps,
        camera=args.camera,
        outcomes=args.outcomes,
    )
    output.notes(export.notes)
    if args.json:
        output.print_json(export._asdict())
    else:
        episodes, frames = counted(export.episodes, "episode"), counted(export.frames, "frame")
        output.say(f"Wrote {args.out}: {episodes}, {frames}, as LeRobot v3.0.")
