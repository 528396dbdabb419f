"""Timing two things fairly, and printing their ratio."""

from collections.abc import Callable
from statistics import median
from timeit import timeit


def interleaved(*calls: Callable[[], object], number: int = 1, rounds: int = 9) -> list[float]:
    """Median seconds for each call. They take turns, so a busy spell slows them alike. Round one warms up."""
    times = [[timeit(call, number=number) / number for call in calls] for _ in range(1 + rounds)]
    return [median(column) for column in zip(*times[1:])]


def show(seconds: float) -> str:
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= s or u == "us")
    return f"{seconds / size:.3g} {unit}"


def compare(what: str, ours: float, baseline: float) -> None:
    print(f"- {what}: {show(ours)} against {show(baseline)}, {baseline / ours:.2f}x", flush=True)
