"""One given guard on some episodes: beside the timers, and against its own calibration."""

import math
from collections import Counter

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.step import TARGET
from vla_guard.core.wording import counted
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import Episode
from vla_guard.evaluation.comparison import Comparison, Findings
from vla_guard.evaluation.drift import Finished, as_recorded, find_drift
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.timers import matched_timers
from vla_guard.guard import Guard, Rule
from vla_guard.scoring.deadline import DeadlineScorer

# A recorded score and the same score computed again differ by rounding, which is less than this.
SAME_SCORE = 0.01


def check_guard(guard: Guard, dataset: Dataset, episodes: list[Episode], acted: bool) -> Findings:
    """Measure `guard` beside the timers.

    Args:
        guard: The one to check.
        dataset: As `match_guard` gives it.
        episodes: Its successes and failures that ran to their end whatever their score. There may be none.
        acted: Whether the recorded alarms are this guard's.
    """
    findings = Findings(target=guard.provenance.false_alarms if guard.provenance else None)
    finished = as_recorded(guard, [each for each in dataset.episodes if acted and not each.left_alone])
    if episodes:
        scored = ScoredEpisodes.by(guard, episodes, dataset)
        finished += [Finished.of(guard, *pair) for pair in zip(episodes, scored.alarmed.tolist())]
        findings.overall = Comparison(scored, matched_timers(scored, dataset.chunk_steps))
        is_new = [not guard.knows(episode.task) for episode in episodes]
        new_tasks = None
        if any(is_new):
            unfamiliar = scored.subset(is_new)
            new_tasks = Comparison(unfamiliar, matched_timers(unfamiliar, dataset.chunk_steps))
            findings.notes.append(
                f"Calibration never saw the task of {counted(sum(is_new), 'episode')}. "
                "The guard judges those by its rule for any task, which alarms later."
            )
        findings.suites.append(findings.overall.as_suite("measured episodes", new_tasks))
    findings.drift = find_drift(guard, finished)

    calibrated_on = set(guard.provenance.episodes) if guard.provenance else set()
    findings.own_episodes = sum(episode.fingerprint in calibrated_on for episode in episodes)
    if findings.own_episodes:
        findings.notes.append(
            f"{findings.own_episodes} of these {counted(len(episodes), 'episode')} are the guard's own "
            "calibration episodes, so its figures here are optimistic. Evaluate it on fresh ones."
        )
    findings.rules, fallbacks = _rules_used(guard, dataset)
    findings.notes += fallbacks
    return findings


def has_acted(guard: Guard, dataset: Dataset) -> bool:
    """Whether the scores and alarms that `dataset` recorded are those of `guard`."""
    recorded = [episode for episode in dataset.episodes if episode.scores is not None]
    thresholds = {alarm.threshold for each in recorded for alarm in each.alarms if not alarm.kind.is_fault}
    if not all(any(math.isclose(level, rule.threshold) for rule in guard.rules) for level in thresholds):
        return False
    # Two guards may share a threshold, or neither may have alarmed, so some scores are computed again.
    sample = [episode for episode in recorded if episode.alarms and len(episode)][:1]
    quiet = [episode for episode in recorded if not episode.alarms and episode.unaided]
    sample += sorted(quiet, key=lambda episode: np.fmax.reduce(np.asarray(episode.scores)))[-1:]
    return bool(sample or thresholds) and all(_scores_agree(guard, episode, dataset) for episode in sample)


def _scores_agree(guard: Guard, episode: Episode, dataset: Dataset) -> bool:
    """Whether `guard` gives the recorded scores, and stays quiet, up to the episode's first alarm."""
    (trajectory,) = dataset.trajectories([episode])
    scores = np.asarray(episode.scores)
    # A pause leaves steps with no score, after which a guard starts afresh.
    end = min([len(episode), *(alarm.step for alarm in episode.alarms), *np.flatnonzero(np.isnan(scores))])
    try:
        rule = rule_for(guard, trajectory)
    except InputError:
        return False
    recorded = scores[:end]
    again = rule.scorer.for_task(trajectory.task).score(trajectory)[:end]
    return np.allclose(again, recorded, SAME_SCORE, SAME_SCORE) and not (recorded > rule.threshold).any()


def _rules_used(guard: Guard, dataset: Dataset) -> tuple[dict[str, int], list[str]]:
    """How many episodes each rule judges, and a note wherever missing signals force a fallback rule."""
    used: Counter[str] = Counter()
    fallbacks: Counter[tuple[str, str]] = Counter()
    for episode in dataset.unaided():
        (trajectory,) = dataset.trajectories([episode])
        rule = rule_for(guard, trajectory)
        best = next(each for each in guard.rules if each.covers(guard.key_for(trajectory.task)))
        used[_name(rule, guard)] += 1
        if rule is not best:
            given = {*trajectory.signals, *["entropy"] * (trajectory.entropy is not None)}
            missing = " or ".join(name for name in _inputs(best) if name not in given)
            fallbacks[missing, _name(rule, guard)] += 1
    notes = [
        f'There is no {missing} in {counted(count, "episode")}, so the guard falls back on its rule "{name}".'
        for (missing, name), count in fallbacks.items()
    ]
    return dict(used.most_common()), notes


def _name(rule: Rule, guard: Guard) -> str:
    """The rule's score, which tasks it is for, and what it reads."""
    scorer = rule.scorer.inner if isinstance(rule.scorer, DeadlineScorer) else rule.scorer
    is_general = rule.tasks is None and any(each.tasks for each in guard.rules)
    return (
        f"{scorer.kind}{', any task' if is_general else ''} ({', '.join(_inputs(rule)) or 'actions alone'})"
    )


def _inputs(rule: Rule) -> list[str]:
    """What the rule reads beside the actions."""
    signals = [name for name in rule.scorer.signals if name != TARGET]
    return [*signals, "entropy"] if rule.scorer.needs_entropy else signals
