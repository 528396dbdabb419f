"""How a run went under its guard, from what was recorded."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from vla_guard.episodes.record import Episode, Outcome, settle_left_alone
from vla_guard.evaluation.reasons import count_reasons

STOPPING_WARNING = (
    "Stopping lowers a benchmark's score, since a stopped episode counts as a failure and might have "
    "succeeded. For a score to publish, run with --on-alarm log."
)


def run_totals(episodes: Sequence[Episode]) -> dict[str, Any]:
    """What `run --json` prints, and docs/improving.md defines. Crashed episodes count in no share."""
    played = [episode for episode in episodes if episode.outcome is not Outcome.CRASHED]
    outcomes = Counter(episode.outcome for episode in played)
    own_successes = outcomes[Outcome.SUCCESS]
    unknown = outcomes[Outcome.STOPPED] + outcomes[Outcome.ASSISTED]
    steered = [_operator_steps(episode) for episode in played]
    steps = sum(map(len, played))
    return {
        "success_rate": _share(sum(episode.success for episode in played), len(played)),
        "policy_success_range": [_share(own_successes + extra, len(played)) for extra in (0, unknown)],
        "steps": steps,
        **_savings(played),
        "operator_episode_share": _share(sum(map(bool, steered)), len(played)),
        "operator_step_share": _share(sum(steered), steps),
        "left_alone": _left_alone(played),
        "outcomes": dict(Counter(episode.outcome.value for episode in episodes).most_common()),
        "alarms_by_reason": count_reasons(alarm.reason for episode in played for alarm in episode.alarms),
        "alarms_by_task": _by_task(played),
        "episodes": [_row(episode) for episode in episodes],
    }


def describe_run(totals: dict[str, Any]) -> list[str]:
    """`run_totals` in a few sentences. The first says how the episodes ended."""
    outcomes = totals["outcomes"]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    lines = [
        f"{sum(outcomes.values())} episodes: {counts}. The task was done in {totals['success_rate']:.1%}."
    ]
    lowest, highest = totals["policy_success_range"]
    if lowest < highest:
        lines.append(
            f"Left to itself the policy would have succeeded in {lowest:.1%} to {highest:.1%}, "
            "since an episode that was cut short might have succeeded."
        )
    if totals["steps_saved"]:
        share = totals["steps_saved"] / (totals["steps_saved"] + totals["steps"])
        time = f", or {duration(totals['seconds_saved'])} of episode time" if totals["seconds_saved"] else ""
        lines.append(f"Stopping saved up to {totals['steps_saved']:,} steps ({share:.0%} of the run){time}.")
    if totals["operator_step_share"]:
        lines.append(
            f"The operator was needed in {totals['operator_episode_share']:.0%} of episodes "
            f"and {totals['operator_step_share']:.0%} of steps."
        )
    alone = totals["left_alone"]
    if alone["episodes"] and totals["alarms_by_reason"]:
        lines.append(
            f"Of the {alone['episodes']} that ran on whatever the guard said, {alone['false_alarms']} of "
            f"{alone['successes']} successes and {alone['caught']} of {alone['failures']} failures alarmed."
        )
    return lines


def duration(seconds: float) -> str:
    """
    >>> duration(42.4), duration(600), duration(9000)
    ('42 s', '10 min', '2.5 h')
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _savings(played: list[Episode]) -> dict[str, Any]:
    """The steps that stopped episodes had left, and their time at the run's pace. None if not known."""
    # A failure that was left to its end shows the limit, where the recording does not.
    longest_failure: dict[str | None, int] = {}
    for episode in played:
        if episode.outcome is Outcome.FAILURE:
            longest_failure[episode.suite] = max(len(episode), longest_failure.get(episode.suite, 0))
    steps = 0
    for episode in played:
        if episode.outcome is Outcome.STOPPED and episode.alarms:
            limit = episode.step_limit or longest_failure.get(episode.suite)
            if limit is None:
                return {"steps_saved": None, "seconds_saved": None}
            steps += max(limit - len(episode), 0)
    # The longer episodes, since setting an episode up takes time that stopping does not save.
    timed = sorted((episode for episode in played if episode.seconds and episode.unaided), key=len)
    paces = [(episode.seconds or 0) / len(episode) for episode in timed[len(timed) // 2 :]]
    return {"steps_saved": steps, "seconds_saved": steps * median(paces) if paces else None}


def _left_alone(played: list[Episode]) -> dict[str, int]:
    pairs = zip(played, settle_left_alone(played))
    alone = [episode for episode, left_alone in pairs if left_alone and episode.unaided]
    counts = Counter((episode.success, bool(episode.alarms)) for episode in alone)
    return {
        "episodes": len(alone),
        "successes": counts[True, True] + counts[True, False],
        "failures": counts[False, True] + counts[False, False],
        "false_alarms": counts[True, True],
        "caught": counts[False, True],
    }


def _by_task(played: list[Episode]) -> list[dict[str, Any]]:
    """The tasks with the most alarms come first."""
    rows: dict[str, dict[str, Any]] = {}
    for episode in played:
        blank = {"task": episode.task, "episodes": 0, "alarmed": 0, "stopped": 0, "assisted": 0}
        row = rows.setdefault(episode.key, blank)
        row["episodes"] += 1
        row["alarmed"] += bool(episode.alarms)
        row["stopped"] += episode.outcome is Outcome.STOPPED
        row["assisted"] += episode.outcome is Outcome.ASSISTED
    return sorted(rows.values(), key=lambda row: -row["alarmed"])


def _row(episode: Episode) -> dict[str, Any]:
    return {
        "episode": episode.name,
        "success": episode.success,
        "steps": len(episode),
        "outcome": episode.outcome.value,
        "alarm_step": episode.alarms[0].step if episode.alarms else None,
        "reason": episode.alarms[0].reason if episode.alarms else None,
        "operator_steps": _operator_steps(episode),
        "error": episode.error,
    }


def _operator_steps(episode: Episode) -> int:
    """The steps in which a person had control, without those in which the arm only waited for one."""
    if episode.intervention is None:
        return 0
    waited = 0 if episode.waiting is None else episode.waiting.sum()
    return int(episode.intervention.sum() - waited)


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
