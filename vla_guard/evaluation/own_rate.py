"""The policy's own success rate, estimated from a run in which alarms cut some episodes short.

An episode with no alarm shows its outcome. Of those that alarm, only the ones that were drawn at random to
run on show theirs, and they stand for the rest:

    rate = P(no alarm) * P(success | no alarm) + P(alarm) * P(success | alarm)
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.results import Interval

DRAWS = 20_000


class OwnRate(NamedTuple):
    """A run's episodes, counted by what they show of the policy left to itself.

    Attributes:
        quiet_successes: Succeeded with no alarm.
        quiet_failures: Failed with no alarm.
        alarmed_successes: Alarmed, ran on, and succeeded.
        alarmed_failures: Alarmed, ran on, and failed.
        cut_short: Alarmed, and does not show how the policy would have ended it.
        unlabelled: Had no alarm, and has no label yet.
        aborted: Was ended by a fault, or by a person with no alarm.
    """

    quiet_successes: int
    quiet_failures: int
    alarmed_successes: int
    alarmed_failures: int
    cut_short: int
    unlabelled: int
    aborted: int

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "OwnRate":
        counts = dict.fromkeys(cls._fields, 0)
        for episode in episodes:
            alarmed = bool(episode.alarms) and not episode.alarms[0].kind.is_fault
            if episode.unaided:
                outcome = "successes" if episode.success else "failures"
                counts[f"{'alarmed' if alarmed else 'quiet'}_{outcome}"] += 1
            elif episode.outcome is Outcome.UNLABELLED:
                counts["cut_short" if alarmed else "unlabelled"] += 1
            else:
                # A table can say that an episode was stopped, but not at which alarm.
                counts["cut_short" if alarmed or episode.scores is None else "aborted"] += 1
        return cls(**counts)

    @property
    def success_after_alarm(self) -> float | None:
        """The share of alarmed episodes that succeed when left alone. None if none was."""
        ran_on = self.alarmed_successes + self.alarmed_failures
        return self.alarmed_successes / ran_on if ran_on else None

    @property
    def estimate(self) -> float | None:
        """The likeliest rate, with aborted episodes as failures. None if too little is known."""
        quiet, after_alarm = self.quiet_successes + self.quiet_failures, self.success_after_alarm
        if not sum(self) or (self.cut_short and after_alarm is None) or (self.unlabelled and not quiet):
            return None
        unseen = self.cut_short * (after_alarm or 0) + self.unlabelled * self.quiet_successes / (quiet or 1)
        return (self.quiet_successes + self.alarmed_successes + unseen) / sum(self)

    @property
    def interval(self) -> Interval:
        """A confidence interval of at least 95%, however the unlabelled and aborted episodes would end."""
        lowest = np.quantile(self._draws(failure=1, success=0), 0.025)
        highest = np.quantile(self._draws(failure=0, success=1), 0.975)
        return [float(lowest), float(highest)]

    def _draws(self, failure: int, success: int) -> Array:
        """Plausible rates, leaning towards `failure` or towards `success`, whichever is 1.

        As in a Clopper-Pearson interval, each proportion is drawn from a beta distribution that has seen
        one more episode of that outcome. Independent gamma variates, divided by their sum, give that.
        """
        unknown = self.unlabelled + self.aborted
        rng = np.random.default_rng(0)
        good, bad, alarmed, good_after_alarm, bad_after_alarm = (
            rng.gamma(count, size=DRAWS)
            for count in (
                self.quiet_successes + success * (unknown + 1),
                self.quiet_failures + failure * (unknown + 1),
                self.alarmed_successes + self.alarmed_failures + self.cut_short,
                self.alarmed_successes + success,
                self.alarmed_failures + failure,
            )
        )
        success_after_alarm = good_after_alarm / (good_after_alarm + bad_after_alarm)
        return (good + alarmed * success_after_alarm) / (good + bad + alarmed)
