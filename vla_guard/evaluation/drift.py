"""Drift: whether a guard's alarms, and the policy's commands, still fit the guard's calibration."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from scipy.stats import betabinom

from vla_guard.core.provenance import Provenance
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.guard import Guard
from vla_guard.guard.rules import known_tasks

# Only so many of the latest episodes count, so that a long good past cannot hide a change.
WINDOW = 1000
# After this many episodes, a run's mix of tasks is taken to be the one that it will keep.
YOUNG_RUN = 250
# A count is too high when calibration gives it a smaller chance than this. The level is far under 1 in 20
# because the question is asked again and again; over a whole run, the chances add up to less than that.
LEVEL = 0.004
# The same for a finished run or a report, which is looked at once.
ONE_LOOK_LEVEL = 0.02
# However large a calibration, it is trusted as if it had no more episodes than these. Excesses too small
# to matter then pass, and so does a policy that fails somewhat more often than it did.
TRUSTED_SUCCESSES, TRUSTED_OUTCOMES = 200, 30
# With this many successes left alone, false alarms are measured and need not be guessed at.
ENOUGH_SUCCESSES = 10
# How often a policy may fail where calibration does not say.
UNKNOWN_FAILURE_SHARE = 0.5
# A command is too large when it is above calibration's largest by more than this factor.
MOTION_MARGIN = 1.05


class Finished(NamedTuple):
    """What the drift check needs to know of a finished episode. `DriftCheck.add` defines the fields."""

    task: str | None
    alarmed: bool
    success: bool | None
    largest_motion: float = 0.0

    @classmethod
    def of(cls, guard: Guard, episode: Episode, alarmed: bool) -> "Finished":
        actions = episode.actions if episode.intervention is None else episode.actions[~episode.intervention]
        motion = actions[:, guard.scored_space(episode.dof).motion_axes] if len(actions) else actions
        success = episode.success if episode.left_alone else None
        return cls(episode.task, alarmed, success, float(abs(motion).max(initial=0)))


class DriftCheck:
    """Says when a guard alarms more often than its calibration allows, or meets larger commands.

    Successes that were left alone show the false-alarm rate itself. Of a stopped episode nobody knows
    the outcome, so those alarms are only held against what the policy's failures could explain.
    If nothing has changed, at most 1 run in 20 gets a notice. A guard with no false-alarm rate gets none.

    Args:
        guard: The one whose alarms are counted, or None for an unguarded run, which gets no notice.

    Attributes:
        notice: The latest message about drift, or None if there has been no drift.
    """

    def __init__(self, guard: Guard | None) -> None:
        self._guard = guard
        self._recent: deque[Finished] = deque(maxlen=WINDOW)
        self._count = 0
        self.notice: str | None = None

    def add(
        self, task: str | None, alarmed: bool, success: bool | None = None, largest_motion: float = 0.0
    ) -> str | None:
        """Count a finished episode. Leave out those that had a fault.

        Args:
            task: Its instruction.
            alarmed: Whether the score passed the threshold.
            success: Its outcome, but only if it was going to run to its end whatever the guard said.
            largest_motion: The policy's largest command on any motion axis, in the actions' own units.

        Returns:
            The notice, the first time that there is one. Otherwise None.
        """
        self._recent.append(Finished(task, alarmed, success, largest_motion))
        self._count += 1
        may_be_false_alarm = alarmed and success is not False
        # No other episode can make things worse.
        if not (may_be_false_alarm or largest_motion > _motion_limit(self._guard)):
            return None
        # The level falls as the window moves on, or an endless run would be sure to reach it by chance.
        level = LEVEL / max(1, self._count / WINDOW) ** 2
        # False alarms gather in a few tasks, which a run that goes task by task may have begun with.
        if self._count < YOUNG_RUN:
            level *= self._share_of_tasks_played() ** 2
        is_first = self.notice is None
        self.notice = find_drift(self._guard, self._recent, level) or self.notice
        return self.notice if is_first else None

    def add_episode(self, episode: Episode) -> str | None:
        """`add`, for an episode that was recorded under this guard."""
        counted = as_recorded(self._guard, [episode]) if self._guard else []
        return self.add(*counted[0]) if counted else None

    def _share_of_tasks_played(self) -> float:
        known = known_tasks(self._guard.rules) if self._guard else ()
        return min(len({each.task for each in self._recent}) / len(known), 1) if known else 1


def as_recorded(guard: Guard, episodes: Iterable[Episode]) -> list[Finished]:
    """Episodes by their recorded alarms, without the crashes and faults, which say nothing of a threshold."""
    return [
        Finished.of(guard, episode, bool(episode.alarms))
        for episode in episodes
        if episode.outcome is not Outcome.CRASHED and not any(alarm.kind.is_fault for alarm in episode.alarms)
    ]


def find_drift(
    guard: Guard | None, episodes: Collection[Finished], level: float = ONE_LOOK_LEVEL
) -> str | None:
    """The notice that `episodes` call for, if any. Ask once; `DriftCheck` is for asking as a run goes."""
    provenance = guard.provenance if guard else None
    if guard is None or provenance is None or not provenance.false_alarms:
        return None
    rate = provenance.false_alarms
    successes = [episode for episode in episodes if episode.success]
    alarms = sum(episode.alarmed for episode in successes)
    if chance_of_false_alarms(guard, alarms, len(successes)) < level:
        return (
            f"The guard no longer fits: it alarmed on {alarms} of {len(successes)} successes "
            f"({alarms / len(successes):.0%}), and was calibrated for {100 * rate:.3g}%. "
            "Calibrate again on recent episodes."
        )
    notice = None
    if len(successes) < ENOUGH_SUCCESSES:
        notice = _too_many_alarms(guard, provenance, episodes, level)
    return notice or _too_large_motion(guard, provenance, episodes, level)


def chance_of_false_alarms(guard: Guard, alarms: int, successes: int) -> float:
    """The chance of `alarms` or more among `successes`, if the guard's calibration still holds."""
    assert guard.provenance and guard.provenance.false_alarms
    behind_threshold = len(guard.rules[0].success_peaks) or guard.provenance.successes
    # A threshold set on n successes has a true rate that is itself uncertain: Beta(r(n+1), (1-r)(n+1)).
    weight = min(behind_threshold, TRUSTED_SUCCESSES) + 1
    return chance_of_at_least(alarms, successes, guard.provenance.false_alarms, weight)


def _too_many_alarms(
    guard: Guard, provenance: Provenance, episodes: Collection[Finished], level: float
) -> str | None:
    """Where outcomes are not known, alarms are held against what failures and false alarms could explain."""
    # Nothing is known of how often the policy fails at a new task.
    unknown = [each for each in episodes if each.success is None and guard.knows(each.task)]
    if not unknown:
        return None
    failures = _most_failures(guard, provenance, unknown)
    outcomes = [each.success for each in episodes if each.success is not None]
    if outcomes:
        failures = max(failures, outcomes.count(False) / len(outcomes))
    expected = failures + (1 - failures) * (provenance.false_alarms or 0)
    alarms = sum(each.alarmed for each in unknown)
    weight = min(provenance.successes + provenance.failures, TRUSTED_OUTCOMES) + 1
    if chance_of_at_least(alarms, len(unknown), expected, weight) >= level:
        return None
    return (
        f"The guard no longer fits: it alarmed on {alarms} of {len(unknown)} episodes "
        f"({alarms / len(unknown):.0%}), where failures and false alarms explain about {expected:.0%}. "
        "Either successes now alarm, or the policy fails far more. "
        "Let some episodes run to their end, and calibrate again on those."
    )


def _too_large_motion(
    guard: Guard, provenance: Provenance, episodes: Collection[Finished], level: float
) -> str | None:
    """Rescaled commands need not raise alarms, but the bound on false alarms was not made for them."""
    limit = _motion_limit(guard)
    # A new task may well lie elsewhere, but it gives a policy no larger moves.
    is_relative = not (guard.space and guard.space.absolute)
    sizes = [each.largest_motion for each in episodes if is_relative or guard.knows(each.task)]
    too_large = sum(size > limit for size in sizes)
    # One episode in n + 1 is the largest yet. Trusting a small n leaves room for another mix of tasks.
    weight = min(provenance.successes + provenance.failures, TRUSTED_OUTCOMES) + 1
    if chance_of_at_least(too_large, len(sizes), 1 / weight, weight) >= level:
        return None
    return (
        f"The guard no longer fits: {too_large} of {len(sizes)} episodes have larger motion commands than "
        f"any that it was calibrated on (up to {max(sizes):.3g}, against {limit / MOTION_MARGIN:.3g}). "
        "Calibrate again on recent episodes."
    )


def _motion_limit(guard: Guard | None) -> float:
    profile = guard.provenance.profile if guard and guard.provenance else None
    return MOTION_MARGIN * profile.largest_motion if profile else math.inf


def _most_failures(guard: Guard, provenance: Provenance, episodes: list[Finished]) -> float:
    """The share of `episodes` that would fail, if their tasks were the hardest of calibration's."""
    tasks = len(known_tasks(guard.rules))
    share = provenance.failures / (provenance.successes + provenance.failures)
    # With no failures on record, they may only have been left out.
    if not tasks or not provenance.failures:
        return max(share, UNKNOWN_FAILURE_SHARE)
    # A run goes task by task. At worst, all of calibration's failures lay in the tasks played most.
    hopeless_tasks = share * tasks
    counts = sorted(Counter(guard.key_for(each.task) for each in episodes).values(), reverse=True)
    failures = sum(count * min(max(hopeless_tasks - rank, 0), 1) for rank, count in enumerate(counts))
    return failures / len(episodes)


def chance_of_at_least(events: int, trials: int, rate: float, weight: float) -> float:
    """The upper tail of the beta-binomial: `rate` is itself an estimate, worth `weight` observations."""
    if events <= 0 or rate >= 1:
        return 1.0
    return float(betabinom.sf(events - 1, trials, rate * weight, (1 - rate) * weight))
