"""Methods side by side, and whether the guard beats the timers."""

from collections import Counter
from typing import Any

import numpy as np

from vla_guard.episodes.record import Episode, failed
from vla_guard.evaluation import published
from vla_guard.evaluation.methods import GUARD, TASK_TIMER, TIMER
from vla_guard.evaluation.metrics import CURVE_END, bootstrap, measure, trade_off
from vla_guard.evaluation.scored import ScoredEpisodes

HEADLINE = (GUARD, TIMER, TASK_TIMER)
# A bootstrap of fewer failures than this says too little to call a winner.
FEWEST_FAILURES = 5
# How far past the guard's own false-alarm rate the trade-off is traced.
CURVE_MARGIN = 0.05


class Comparison:
    """The guard, the timers, and any other methods, measured on one set of episodes.

    Attributes:
        scored: The guard's and the timers' traces. Those of other methods are not kept.
        methods: Each method's measures.
        curves: The trade-off of the guard, of the timers, and of those methods that are to be plotted.
    """

    def __init__(self, guard: ScoredEpisodes, timers: dict[str, ScoredEpisodes]) -> None:
        self.scored = {GUARD: guard, **timers}
        self.methods: dict[str, dict[str, Any]] = {}
        self.curves: dict[str, dict[str, list[float]]] = {}
        for name, scored in self.scored.items():
            self.add(name, scored, plotted=True)

    def add(self, name: str, scored: ScoredEpisodes, plotted: bool) -> None:
        self.methods[name] = measure(scored) | {"episodes": len(scored.episodes)}
        if plotted:
            past_the_guard = self.methods[GUARD]["false_alarm_rate"] + CURVE_MARGIN
            self.curves[name] = trade_off(scored, np.fmax(CURVE_END, past_the_guard))

    def beats_timers(self) -> bool | None:
        """True if the paired 95% interval of the lead in steps saved is above zero, False if none is had."""
        guard = self.scored[GUARD]
        if guard.failed.all() or not guard.failed.any():
            return None
        leads = [(guard.saved - self.scored[name].saved)[guard.failed] for name in (TIMER, TASK_TIMER)]

        def smaller_lead(rows: Any) -> float:
            return min(lead[rows].mean() for lead in leads)

        failures = np.ones(guard.failed.sum(), dtype=bool)
        if smaller_lead(failures) <= 0:
            return False
        lowest, _ = bootstrap(smaller_lead, failures)
        return True if lowest > 0 and len(failures) >= FEWEST_FAILURES else None

    def sentence(self) -> str:
        guard = self.scored[GUARD]
        if guard.failed.all() or not guard.failed.any():
            missing = "successes" if guard.failed.all() else "failures"
            return f"Whether the guard beats a timer cannot be told from episodes with no {missing}."
        ruling = {True: "beats", False: "does not beat", None: "does not clearly beat"}[self.beats_timers()]
        ours, timer, task_timer = (
            "{steps_saved:.0%} at {false_alarm_rate:.1%}".format(**self.methods[name]) for name in HEADLINE
        )
        return (
            f"The guard {ruling} the timers: of a failed episode's steps it saves {ours} false alarms, "
            f"a timer {timer}, and a per-task timer {task_timer}."
        )

    def as_section(self, name: str, new_tasks: "Comparison | None") -> dict[str, Any]:
        """An entry of the results' "suites". `new_tasks` is the same for tasks left out of calibration."""
        episodes = self.scored[GUARD].episodes
        return {
            "name": name,
            "episodes": len(episodes),
            "success_rate": float(1 - failed(episodes).mean()),
            "published_success_rate": published.SUCCESS_RATE.get(name),
            "methods": self.methods,
            "left_out_tasks": new_tasks.methods if new_tasks else None,
            "curves": self.curves,
            "tasks": _by_task(self.scored[GUARD]),
            "paper": None,
        }


def _by_task(scored: ScoredEpisodes) -> list[dict[str, Any]]:
    by_task: dict[str, list[tuple[Episode, bool]]] = {}
    for episode, alarmed in zip(scored.episodes, scored.alarmed):
        by_task.setdefault(episode.key, []).append((episode, bool(alarmed)))
    rows = []
    for _, pairs in sorted(by_task.items()):
        counts = Counter((episode.success, alarmed) for episode, alarmed in pairs)
        rows.append(
            {
                "task": pairs[0][0].task,
                "episodes": len(pairs),
                "success_rate": (counts[True, True] + counts[True, False]) / len(pairs),
                "caught": counts[False, True],
                "missed": counts[False, False],
                "false_alarms": counts[True, True],
            }
        )
    return rows
