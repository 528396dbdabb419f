"""How a long evaluation says where it is."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
# Called with what is being done, how many parts of it are done, and how many there are.
Progress = Callable[[str, int, int], object]


def tracked(items: Sequence[Item], doing: str, progress: Progress | None) -> Iterator[Item]:
    """`items`, with `progress` told before each of them."""
    for done, item in enumerate(items):
        if progress:
            progress(doing, done, len(items))
        yield item
