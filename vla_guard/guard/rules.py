"""A guard holds a threshold for each set of signals that it can work from. Which one applies?"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from vla_guard.core.errors import InputError
from vla_guard.scoring.scorer import NO_ENTROPY, Scorer


@dataclass(frozen=True)
class Rule:
    """A score, the level above which it alarms, and the tasks for which that level holds.

    Attributes:
        scorer: Copied for each episode.
        threshold: In the score's own units.
        tasks: Their `task_key`s, or None for any task.
        success_peaks: The highest scores of the successes that set `threshold`, from which the
            threshold for another false-alarm rate can be had.
    """

    scorer: Scorer
    threshold: float
    tasks: frozenset[str] | None = None
    success_peaks: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.scorer, Scorer):
            kind = type(self.scorer).__name__
            raise InputError(f"scorer must be a vla_guard.scoring.Scorer, not a {kind}.")
        if math.isnan(self.threshold):
            raise InputError("The threshold is NaN. `vla-guard calibrate` finds one.")

    def covers(self, task: str | None) -> bool:
        return self.tasks is None or task in self.tasks

    def can_read(self, signals: Collection[str], has_entropy: bool) -> bool:
        if self.scorer.needs_entropy and not has_entropy:
            return False
        return all(name in signals for name in self.scorer.signals)


def known_tasks(rules: Sequence[Rule]) -> frozenset[str]:
    """The tasks that have rules of their own."""
    return frozenset(task for rule in rules for task in rule.tasks or ())


def choose_rule(rules: Sequence[Rule], task: str | None, signals: Collection[str], has_entropy: bool) -> Rule:
    """The first rule for `task` that has what it reads.

    Raises:
        InputError: If there is none, naming what is missing.
    """
    for_task = [rule for rule in rules if rule.covers(task)]
    for rule in for_task:
        if rule.can_read(signals, has_entropy):
            return rule
    missing = [name for name in for_task[-1].scorer.signals if name not in signals]
    if not missing:
        raise InputError(NO_ENTROPY)
    raise InputError(
        f"This guard reads {' and '.join(missing)}, which this episode does not give. "
        f"Pass {missing[0]}= to guard.observe or guard.update at every step."
    )
