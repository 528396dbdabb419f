"""Timing two things fairly, and printing their ratio."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from timeit import timeit


def interleaved(
    *calls: Callable[[], object], number: int = 1, rounds: int = 9, clock: Callable[[], float] = perf_counter
) -> list[float]:
    """Median seconds for each call. They take turns, so a busy spell slows them alike. Round one warms up."""
    times = [[timeit(call, timer=clock, number=number) / number for call in calls] for _ in range(1 + rounds)]
    return [median(column) for column in zip(*times[1:])]


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} us"


def compare(what: str, ours: float, baseline: float) -> None:
    """Print both times, which are in seconds, and how many times faster ours is."""
    print(
        f"- {what}: {format_seconds(ours)} against {format_seconds(baseline)}, {baseline / ours:.2f}x",
        flush=True,
    )
