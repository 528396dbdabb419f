"""Why an alarm was raised, and how often for each kind of reason."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable

from vla_guard.core.errors import GuardWarning
from vla_guard.core.step import TARGET
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode
from vla_guard.guard import Guard

NO_REASON = "the score is above its threshold"
# The parts of a reason that belong to one episode.
_PARTICULARS = re.compile(
    r",? (at|since|from) step \d+"  # when
    r"|, which take about \d+ steps| \d+ steps, which is"  # for how long
    r"| (once|\d+ times)"  # how often
    r"|, mostly on [^,;]+"  # on which axes
    r"|;.*| \([^)]*\)"  # a remark
)
_NUMBER = re.compile(r"\b\d+(\.\d+)?\b")


def reason_for(guard: Guard, episode: Episode, dataset: Dataset) -> str:
    """What `guard` would have said at its alarm in `episode`, which is streamed through a copy of it."""
    (trajectory,) = dataset.trajectories([episode])
    signals = {
        name: trajectory.signals[name] for name in guard.signals & trajectory.signals.keys() - {TARGET}
    }
    # With no provenance there is no check of units, so only the score can alarm, as in the measures.
    live = Guard.from_rules(guard.rules, space=dataset.action_space)
    live.reset(episode.task)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GuardWarning)
        for step, action in enumerate(episode.actions):
            entropy = None if trajectory.entropy is None else trajectory.entropy[step]
            verdict = live.update(action, entropy, **{name: rows[step] for name, rows in signals.items()})
            if verdict.alarm:
                break
    return live.verdict.reason or NO_REASON


def kind_of_reason(reason: str) -> str:
    """A reason without its particulars, so that alike alarms can be counted.

    >>> kind_of_reason("the gripper closed on nothing at step 52")
    'the gripper closed on nothing'
    """
    return _NUMBER.sub("N", _PARTICULARS.sub("", reason))


def count_reasons(reasons: Iterable[str]) -> dict[str, int]:
    """How many there are of each kind, the commonest first."""
    return dict(Counter(map(kind_of_reason, reasons)).most_common())
