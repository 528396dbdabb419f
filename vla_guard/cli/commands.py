"""The command line. Each command's file imports what it needs only when it runs, so --help is instant."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from vla_guard import __version__
from vla_guard.cli import benchmark, calibrate, demo, doctor, evaluate, export, replay, run, serve
from vla_guard.core.errors import GuardWarning, VlaGuardError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vla-guard",
        description="Stops OpenVLA, or hands the robot to a person, when an episode starts to fail.",
        epilog="New here? Try: vla-guard demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (demo, run, calibrate, evaluate, replay, export, serve, doctor, benchmark):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return args.main(args) or 0
    except (VlaGuardError, OSError) as error:
        print(f"vla-guard: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        given = {name for name, value in vars(args).items() if value}
        keeps_episodes = given & {"record", "handoff"} or ("on_alarm" in args and "out" in given)
        saved = " The episodes that had finished are saved." if keeps_episodes else ""
        print(f"vla-guard: interrupted.{saved}", file=sys.stderr)
        return 130


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    """Print our own warnings as notes. Other libraries' are for their developers, who can ask with -W."""
    from vla_guard.cli import output

    if issubclass(category, GuardWarning):
        output.notes([str(message)])
    elif sys.warnoptions:
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))
