"""Printing. Text from the user's data is never read as markup or as terminal escapes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(text))


def say(text: str = "", style: str | None = None) -> None:
    # Left to the terminal to wrap, so that commands and paths can be copied whole.
    out.print(plain(text), style=style, soft_wrap=True)


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        err.print(f"note: {plain(line)}", style="yellow", soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    grid = Table(
        *headers, title=title and plain(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows:
        grid.add_row(*map(plain, row))
    out.print(grid)


def figure(value: float | None, spec: str) -> str:
    return "-" if value is None or value != value else format(value, spec)


def print_json(content: Any) -> None:
    json.dump(content, sys.stdout, indent=2, allow_nan=False)
    print()
