"""Say what is installed, what is wrong, and the command that mends it."""

import argparse

from vla_guard.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    from vla_guard.cli import output
    from vla_guard.doctor import NOTE, OK, PROBLEM, examine

    findings = list(examine())
    if args.json:
        output.print_json([finding._asdict() for finding in findings])
    else:
        for subject, status, detail in findings:
            output.say(
                f"{status:8} {subject:14} {detail}", {OK: None, NOTE: "yellow", PROBLEM: "red"}[status]
            )
    return int(any(finding.status == PROBLEM for finding in findings))
