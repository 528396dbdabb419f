"""Counts and lists, as they are written in messages."""

from collections.abc import Sequence

MOST_NAMES_SHOWN = 5


def counted(count: int, noun: str) -> str:
    """`count` with `noun` in the singular or the plural.

    >>> counted(1, "episode"), counted(1200, "step"), counted(0, "success")
    ('1 episode', '1,200 steps', '0 successes')
    """
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def some_of(names: Sequence[object]) -> str:
    """The first few of `names`, and how many more there are.

    >>> some_of(["a", "b"]), some_of(range(8))
    ('a, b', '0, 1, 2, 3, 4 and 3 more')
    """
    shown = ", ".join(map(str, names[:MOST_NAMES_SHOWN]))
    hidden = len(names) - MOST_NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown
