"""See the whole product on a small built-in policy, with no GPU and no download."""

import argparse
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("vla-guard-demo"),
        metavar="DIR",
        help="for the plot and video, or the episodes of --handoff",
    )
    parser.add_argument(
        "--handoff", action="store_true", help="take over in your browser when the guard alarms"
    )
    parser.add_argument("--port", type=options.whole, default=0, help="the port of the operator's page")


def main(args: argparse.Namespace) -> None:
    with needs_extra("sim"):
        from vla_guard.cli import demo_show

    if args.handoff:
        demo_show.hand_over(args.out, args.port)
    else:
        demo_show.show(args.out)
