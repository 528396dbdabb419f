"""Methods side by side on the same episodes, and whether the guard beats the timers."""

from dataclasses import dataclass, field

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.evaluation import published
from vla_guard.evaluation.metrics import CURVE_END, bootstrap, count_alarms, measure, trade_off
from vla_guard.evaluation.results import Curve, Measures, SuiteResults, TaskResults, Transfer
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.timers import TASK_TIMER, TIMER

GUARD = "guard"
# A bootstrap of fewer failures than this says too little to call a winner.
FEWEST_FAILURES = 5
# How far past the guard's own false-alarm rate the trade-off is traced.
CURVE_MARGIN = 0.05


class Comparison:
    """The guard, the timers, and any other methods, measured on one set of episodes.

    Attributes:
        scored: The guard's and the timers' traces, by name. Those of other methods are not kept.
        methods: Each method's measures.
        curves: The trade-off of the guard, of the timers, and of those methods that are to be plotted.
    """

    def __init__(self, guard: ScoredEpisodes, timers: dict[str, ScoredEpisodes]) -> None:
        self.scored = {GUARD: guard, **timers}
        self.methods: dict[str, Measures] = {}
        self.curves: dict[str, Curve] = {}
        for name, scored in self.scored.items():
            self.add(name, scored, plotted=True)

    def add(self, name: str, scored: ScoredEpisodes, plotted: bool) -> None:
        self.methods[name] = measure(scored)
        if plotted:
            past_the_guard = self.methods[GUARD]["false_alarm_rate"] + CURVE_MARGIN
            self.curves[name] = trade_off(scored, np.fmax(CURVE_END, past_the_guard))

    def beats_timers(self) -> bool | None:
        """Whether the guard saves more steps than both timers.

        True if the paired 95% interval of its lead lies above zero, False if it has no lead, else None.
        """
        guard = self.scored[GUARD]
        if guard.failed.all() or not guard.failed.any():
            return None
        leads = [(guard.saved - self.scored[name].saved)[guard.failed] for name in (TIMER, TASK_TIMER)]

        def smaller_lead(rows: Array) -> float:
            return min(lead[rows].mean() for lead in leads)

        failures = np.ones(guard.failed.sum(), dtype=bool)
        if smaller_lead(failures) <= 0:
            return False
        lowest, _ = bootstrap(smaller_lead, failures)
        return True if lowest > 0 and len(failures) >= FEWEST_FAILURES else None

    def as_suite(self, name: str, new_tasks: "Comparison | None") -> SuiteResults:
        """These figures under `name`. `new_tasks` is the comparison on tasks left out of calibration."""
        guard = self.scored[GUARD]
        return SuiteResults(
            name=name,
            episodes=len(guard.episodes),
            success_rate=self.methods[GUARD]["success_rate_unstopped"],
            published_success_rate=published.SUCCESS_RATE.get(name),
            methods=self.methods,
            left_out_tasks=new_tasks.methods if new_tasks else None,
            curves=self.curves,
            tasks=_by_task(guard),
            paper=None,
        )


@dataclass
class Findings:
    """What the study, or the check of one guard, found. `overall` is over all the measured episodes.

    The other fields are as in `Results`, and `rules` as in `GuardFacts`.
    """

    target: float | None = None
    overall: Comparison | None = None
    suites: list[SuiteResults] = field(default_factory=list)
    transfer: list[Transfer] = field(default_factory=list)
    drift: str | None = None
    own_episodes: int = 0
    rules: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _by_task(scored: ScoredEpisodes) -> list[TaskResults]:
    rows_by_task: dict[str, list[int]] = {}
    for row, episode in enumerate(scored.episodes):
        rows_by_task.setdefault(episode.key, []).append(row)
    results: list[TaskResults] = []
    for _, rows in sorted(rows_by_task.items()):
        episodes = [scored.episodes[row] for row in rows]
        counts = count_alarms(episodes, scored.alarmed[rows])
        success_rate, missed = counts["successes"] / len(rows), counts["failures"] - counts["caught"]
        results.append({"task": episodes[0].task, **counts, "success_rate": success_rate, "missed": missed})
    return results
