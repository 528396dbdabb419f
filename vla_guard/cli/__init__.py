"""The command line: arguments and printing."""

from vla_guard.cli.commands import build_parser, main

__all__ = ["build_parser", "main"]
