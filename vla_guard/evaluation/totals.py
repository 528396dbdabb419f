"""How a run went under its guard, counted from what was recorded."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

import numpy as np

from vla_guard.calibration.alarms import steps_after_alarm
from vla_guard.episodes.record import Episode, Outcome, settle_left_alone
from vla_guard.evaluation.metrics import count_alarms
from vla_guard.evaluation.own_rate import OwnRate
from vla_guard.evaluation.results import EpisodeRow, RunTotals, TaskAlarms

# Who gets the credit for a success with each outcome.
CREDIT = {Outcome.SUCCESS: "policy", Outcome.RETRIED: "retry", Outcome.ASSISTED: "operator"}


def run_totals(episodes: Sequence[Episode]) -> RunTotals:
    """What `run --json` prints. Crashed episodes count in no share, and unlabelled ones in no rate."""
    played = [episode for episode in episodes if episode.outcome is not Outcome.CRASHED]
    # Being stopped is label enough. Left out, the stopped episodes would raise the rate.
    labelled = [each for each in played if each.success is not None or each.outcome is Outcome.STOPPED]
    has_labels = any(episode.success is not None for episode in labelled)
    done = Counter(episode.outcome for episode in labelled if episode.success)
    unknown = sum(episode.outcome not in (Outcome.SUCCESS, Outcome.FAILURE) for episode in played)
    own = OwnRate.of(played)
    alone = [each for each, left in zip(played, settle_left_alone(played)) if left and each.unaided]
    steered = [_operator_steps(episode) for episode in played]
    steps, steps_saved = sum(map(len, played)), _steps_saved(played)
    pace = _seconds_per_step(played)
    kinds = Counter(alarm.kind.value for episode in played for alarm in episode.alarms)
    return RunTotals(
        success_rate=sum(done.values()) / len(labelled) if has_labels else None,
        labelled=len(labelled),
        successes_by={who: done[outcome] for outcome, who in CREDIT.items()},
        policy_success_rate=own.estimate,
        policy_success_interval=own.interval,
        policy_success_range=[_share(done[Outcome.SUCCESS] + more, len(played)) for more in (0, unknown)],
        retried=sum(map(_was_retried, played)),
        retry_gain=_retry_gain(labelled, own),
        steps=steps,
        steps_saved=steps_saved,
        seconds_saved=None if steps_saved is None or pace is None else steps_saved * pace,
        operator_episode_share=_share(sum(map(bool, steered)), len(played)),
        operator_step_share=_share(sum(steered), steps),
        left_alone=count_alarms(alone, [bool(episode.alarms) for episode in alone]),
        outcomes=dict(Counter(episode.outcome.value for episode in episodes).most_common()),
        alarms_by_reason=dict(kinds.most_common()),
        alarms_by_task=_by_task(played),
        episodes=[_row(episode) for episode in episodes],
    )


def _retry_gain(labelled: list[Episode], own: OwnRate) -> float | None:
    """The success rate that retries added, beyond what those episodes would have reached if left alone."""
    retried = [episode for episode in labelled if _was_retried(episode)]
    if not retried or own.success_after_alarm is None:
        return None
    rescued = sum(episode.outcome is Outcome.RETRIED and bool(episode.success) for episode in retried)
    return (rescued - own.success_after_alarm * len(retried)) / len(labelled)


def _steps_saved(played: list[Episode]) -> int | None:
    """The steps that stopped episodes had left before their limit. None if a limit is not known."""
    # Where the recording gives no limit, a failure that ran to its end shows it.
    longest_failure: Counter[str | None] = Counter()
    for episode in played:
        if episode.outcome is Outcome.FAILURE:
            longest_failure[episode.suite] = max(len(episode), longest_failure[episode.suite])
    stopped = [episode for episode in played if episode.outcome is Outcome.STOPPED and episode.alarms]
    limits = [episode.step_limit or longest_failure[episode.suite] for episode in stopped]
    if not all(limits):
        return None
    # The action that was stopped has no row, so an episode's length is the step of its last alarm.
    return int(steps_after_alarm(np.array([len(episode) for episode in stopped]), np.array(limits)).sum())


def _seconds_per_step(played: list[Episode]) -> float | None:
    """From the longer half of the episodes, since setting one up takes time that stopping does not save."""
    timed = sorted((episode for episode in played if episode.seconds and episode.unaided), key=len)
    paces = [(episode.seconds or 0) / len(episode) for episode in timed[len(timed) // 2 :]]
    return median(paces) if paces else None


def _by_task(played: list[Episode]) -> list[TaskAlarms]:
    """The tasks with the most alarms come first."""
    rows: dict[str, TaskAlarms] = {}
    for episode in played:
        blank = TaskAlarms(task=episode.task, episodes=0, alarmed=0, stopped=0, retried=0, assisted=0)
        row = rows.setdefault(episode.key, blank)
        row["episodes"] += 1
        row["alarmed"] += bool(episode.alarms)
        row["stopped"] += episode.outcome is Outcome.STOPPED
        row["retried"] += episode.outcome is Outcome.RETRIED
        row["assisted"] += episode.outcome is Outcome.ASSISTED
    return sorted(rows.values(), key=lambda row: -row["alarmed"])


def _row(episode: Episode) -> EpisodeRow:
    return EpisodeRow(
        episode=episode.name,
        success=episode.success,
        steps=len(episode),
        outcome=episode.outcome.value,
        alarm_step=episode.alarms[0].step if episode.alarms else None,
        reason=episode.alarms[0].reason if episode.alarms else None,
        operator_steps=_operator_steps(episode),
        error=episode.error,
    )


def _was_retried(episode: Episode) -> bool:
    """Also true of an episode that went on from a retry to a stop, or to a person."""
    return episode.outcome is Outcome.RETRIED or (
        episode.retrying is not None and bool(episode.retrying.any())
    )


def _operator_steps(episode: Episode) -> int:
    """The steps in which a person steered, without those in which the arm waited or backed off to retry."""
    if episode.intervention is None:
        return 0
    steered = episode.intervention
    for other in (episode.waiting, episode.retrying):
        if other is not None:
            steered = steered & ~other
    return int(steered.sum())


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
