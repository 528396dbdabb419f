"""What the user should know of a calibration: which signs it watches, and anything odd in the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from vla_guard.calibration.records import Records
from vla_guard.calibration.thresholds import alarms_allowed
from vla_guard.core.verdict import AlarmKind
from vla_guard.core.wording import counted, some_of
from vla_guard.guard import Rule
from vla_guard.scoring import DeadlineScorer, EvidenceScorer
from vla_guard.scoring.norms import WIDTH
from vla_guard.scoring.signs import GRASP_SIGNS

# A success that peaks this many times as high as any other costs the guard much of its lead.
FAR_ABOVE = 1.3
FINISHED = "finished"
_NEEDS_REST = "end each successful attempt a moment after the arm has come to rest"
_NEEDS_ROUTES = "record 2 or more successes of each task, from different starts"


class SignStatus(NamedTuple):
    """One thing that a guard may notice.

    Attributes:
        name: The value of its `AlarmKind`, or "finished".
        active: Whether the guard watches for it, given the signals that calibration had.
        remedy: If not, why not, or what would turn it on.
    """

    name: str
    active: bool
    remedy: str = ""


def notes_on_records(records: Records) -> list[str]:
    """Which episodes were left out, or set no threshold."""
    notes = []
    if records.repeats:
        count, names = counted(len(records.repeats), "episode"), some_of(records.repeats)
        notes.append(f"Left out as exact or near repeats of others: {count} ({names}).")
    if not records.left_alone.all():
        notes.append(
            f"{(~records.left_alone).sum()} successes would have been stopped had they scored higher. They "
            f"teach the routes, and the {records.fair_successes.sum()} left alone set the threshold."
        )
    return notes


def notes_on_threshold(best: Rule, rate: float) -> list[str]:
    """With few successes, the threshold is the highest one's peak, however unusual that one was."""
    peaks = sorted(best.success_peaks)
    if len(peaks) < 2 or alarms_allowed(len(peaks), rate) > 1 or not peaks[-1] > FAR_ABOVE * peaks[-2] > 0:
        return []
    return [
        f"One unusual success sets the threshold: it peaks at {peaks[-1]:.3g}, and the next at "
        f"{peaks[-2]:.3g}. With {math.ceil(2 / rate) - 1} successes it would be passed over, and the guard "
        "would alarm earlier."
    ]


def sign_statuses(rules: Sequence[Rule], records: Records) -> list[SignStatus]:
    """The status of each sign in a default guard, whose `rules` were fitted to `records`.

    It is empty if another score has replaced the default.
    """
    timed = [rule.scorer for rule in rules if isinstance(rule.scorer, DeadlineScorer)]
    if not isinstance(timed[0].inner, EvidenceScorer):
        return []
    evidence = [scorer.inner for scorer in timed if isinstance(scorer.inner, EvidenceScorer)]
    active = {AlarmKind.DEADLINE.value} | {kind.value for scorer in evidence for kind in scorer.troubles()}
    if any(scorer.limits.keys() & GRASP_SIGNS for scorer in evidence):
        active.add(AlarmKind.DROP.value)
    elif not any(width > 0 for scorer in evidence for width in scorer.norms.empty_widths):
        active.discard(AlarmKind.EMPTY_GRASP.value)
    if not records.space.grippers:
        active.discard(AlarmKind.REGRASP.value)
    if any(scorer.endings for scorer in timed):
        active.add(FINISHED)

    grasp = _grasp_remedy(records, has_routes=any(scorer.routes for scorer in evidence))
    no_weight = "it has no weight for this policy"
    remedies = {
        AlarmKind.OFF_ROUTE.value: _NEEDS_ROUTES,
        AlarmKind.EMPTY_GRASP.value: grasp,
        AlarmKind.DROP.value: grasp,
        AlarmKind.JAM.value: _jam_remedy(records),
        AlarmKind.STALL.value: no_weight,
        AlarmKind.LOST_TIME.value: no_weight,
        AlarmKind.REGRASP.value: no_weight if records.space.grippers else grasp,
        AlarmKind.JITTER.value: no_weight,
        AlarmKind.DOUBT.value: "it takes entropies that tell 12 or more failures from 60 or more successes",
        AlarmKind.DEADLINE.value: "",
        FINISHED: "the simulator ends a success by itself" if records.simulated else _NEEDS_REST,
    }
    return [SignStatus(name, name in active, "" if name in active else why) for name, why in remedies.items()]


def _grasp_remedy(records: Records, has_routes: bool) -> str:
    space = records.space
    if not space.grippers:
        return "declare the gripper in the action space"
    has_feedback = space.feedback in records.signals and not space.relative_grippers
    widths = records.trajectories[0].signals[WIDTH].shape[1] if WIDTH in records.signals else 0
    if not has_feedback and widths != len(space.grippers):
        return f"record {WIDTH} for each gripper, or the joints with feedback= in the action space"
    if not has_routes:
        return _NEEDS_ROUTES
    return "an empty jaw alone does not tell these failures from the successes"


def _jam_remedy(records: Records) -> str:
    space = records.space
    if not space.target_axes:
        return "it needs actions that are targets, not deltas"
    if space.feedback is None:
        return "record the measured joints, and name that signal with feedback= in the action space"
    return f"record the signal {space.feedback} in every episode"
