"""Methods side by side, and whether the guard beats the timers."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vla_guard.episodes.record import Episode
from vla_guard.evaluation.deployment import Results
from vla_guard.evaluation.methods import GUARD, TASK_TIMER, TIMER, TUNED
from vla_guard.evaluation.metrics import ScoredEpisodes, bootstrap, measure, trade_off

HEADLINE = (GUARD, TIMER, TASK_TIMER)


@dataclass
class Comparison:
    """The measures of every method. Only the guard's and the timers' traces are kept."""

    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    scored: dict[str, ScoredEpisodes] = field(default_factory=dict)

    @classmethod
    def of(cls, results: Results) -> "Comparison":
        comparison = cls()
        for name, scored in results:
            comparison.methods[name] = measure(scored)
            if name in (*HEADLINE, TUNED):
                comparison.curves[name] = trade_off(scored)
            if name in HEADLINE:
                comparison.scored[name] = scored
        return comparison

    def beats_timers(self) -> bool | None:
        """True or False when the paired 95% interval of the difference in steps saved says so."""
        guard = self.scored[GUARD]
        if guard.failed.all() or not guard.failed.any():
            return None
        leads = [(guard.saved - self.scored[name].saved)[guard.failed] for name in (TIMER, TASK_TIMER)]
        if min(lead.mean() for lead in leads) <= 0:
            return False
        every = np.ones(len(leads[0]), dtype=bool)
        lowest, _ = bootstrap(lambda rows: min(lead[rows].mean() for lead in leads), every)
        return True if lowest > 0 and len(every) > 4 else None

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


def success_by_task(episodes: list[Episode]) -> list[dict[str, Any]]:
    spelling = {episode.key: episode.task for episode in episodes}
    totals, successes = Counter(e.key for e in episodes), Counter(e.key for e in episodes if e.success)
    return [
        {"task": spelling[key], "episodes": n, "success_rate": successes[key] / n}
        for key, n in totals.items()
    ]
