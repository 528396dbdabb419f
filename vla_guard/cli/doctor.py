"""Say what is installed, what is wrong, and the command that mends it."""

import argparse
from pathlib import Path

from vla_guard.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="the one that you will run on: cuda (the default), cuda:N or cpu")
    parser.add_argument("--assets", type=Path, metavar="DIR", help="LIBERO's 3D assets, as for run")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    from vla_guard.cli import output
    from vla_guard.doctor import NOTE, OK, PROBLEM, examine

    colours = {OK: None, NOTE: "yellow", PROBLEM: "red"}
    findings = []
    for finding in examine(args.device, args.assets):
        findings.append(finding)
        if not args.json:
            output.say(f"{finding.status:8} {finding.subject:14} {finding.detail}", colours[finding.status])
    if args.json:
        output.print_json([finding._asdict() for finding in findings])
    return int(any(finding.status == PROBLEM for finding in findings))
