"""From recorded episodes to a guard."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vla_guard.calibration import parts
from vla_guard.calibration.alarms import peaks
from vla_guard.calibration.choice import Candidate, assess, candidates, choose
from vla_guard.calibration.provenance import describe_calibration
from vla_guard.calibration.search import tune
from vla_guard.calibration.thresholds import (
    conformal_threshold,
    new_task_threshold,
    successes_needed,
    youden_threshold,
)
from vla_guard.core.errors import InputError
from vla_guard.core.space_file import SpaceLike
from vla_guard.episodes import Data, as_dataset
from vla_guard.episodes.record import Episode, failed, has_entropy
from vla_guard.guard import Guard, Rule
from vla_guard.guard.file import read_config
from vla_guard.scoring import TimerScorer, WindowScorer

METHODS = ("auto", "paper", "entropy", "timer")
DEFAULT_RATE = 0.05
# With fewer, each half has too few to tune nine parameters on.
FAILURES_TO_TUNE = 6


@dataclass
class Calibration:
    """The guard, and how it compares with the other `candidates` on episodes left out of their fit."""

    guard: Guard
    chosen: Candidate
    candidates: list[Candidate]
    notes: list[str] = field(default_factory=list)


def calibrate(
    data: Data,
    false_alarms: float | None = None,
    *,
    method: str = "auto",
    config: str | Path | None = None,
    seed: int = 0,
    space: SpaceLike | None = None,
) -> Calibration:
    """Fit a guard to a data set or its path. docs/calibration.md describes the methods.

    `false_alarms` is 0.05 unless given, except for the paper's method, which then uses Youden's index.
    `config` fixes the paper's parameters: a file, or a suite's name for its Table A1 settings.
    """
    if method not in METHODS or (config and method == "timer"):
        raise InputError(f"method is one of {', '.join(METHODS)}, and the timer takes no config.")
    dataset = as_dataset(data, space)
    recorded = dataset.labelled()
    dataset.check_space()
    space = dataset.action_space
    episodes = [replace(episode, actions=space.standardise(episode.actions)) for episode in recorded]
    failures = int(failed(episodes).sum())
    if failures == len(episodes):
        raise InputError(
            f"All {failures} episodes are failures. A threshold is set on successes: record some."
        )
    rate = DEFAULT_RATE if false_alarms is None and method != "paper" else false_alarms

    if rate is None:
        result = _as_the_paper(episodes, config, seed)
    elif method == "auto" and not config:
        result = _best_combination(episodes, rate, seed)
    else:
        result = _one_score(episodes, method, config, rate, seed)
    provenance = describe_calibration(dataset, recorded, result.chosen.name, rate, result.guard.needs_entropy)
    result.guard = Guard.from_rules(result.guard.rules, space=space, provenance=provenance)
    result.notes = dataset.notes + result.notes
    return result


def _best_combination(episodes: list[Episode], rate: float, seed: int) -> Calibration:
    timer = _timer(episodes, rate)
    fitted = {"timer": timer.part, "flips": parts.fixed(parts.flips(episodes[0].dof), episodes)}
    notes = []
    if path := parts.paths(episodes, seed):
        fitted["path"] = path
    failures = failed(episodes).sum()
    if has_entropy(episodes):
        fitted["entropy"] = parts.fixed(parts.untuned_entropy(), episodes)
        if failures >= FAILURES_TO_TUNE and len(episodes) - failures >= 2 * successes_needed(rate):
            fitted["tuned entropy"] = parts.tuned_entropy(episodes, seed)
    else:
        notes.append("Entropies are not recorded for all episodes, so the paper's score is not a candidate.")
    if not failures:
        notes.append("With no failures to compare scores on, the default combination is used.")

    options = candidates(fitted, episodes, rate)
    chosen = choose(options)
    if chosen is options[-1]:
        notes.append("Nothing alarmed earlier than a timer on these episodes, so the guard is a timer.")
    known_tasks = frozenset(episodes[index].key for index in chosen.part.traces)
    if thin := len({episode.key for episode in episodes} - known_tasks):
        notes.append(
            f"{thin} tasks have under 3 different successes, and get only the task-independent scores."
        )
    anywhere = choose([option for option in options if "path" not in option.name]).part
    highs = anywhere.success_peaks(episodes)
    tasks = np.unique([episodes[index].key for index in highs], return_inverse=True)[1]
    fallback = Rule(anywhere.scorer, new_task_threshold(np.array(list(highs.values())), tasks, rate))
    rules = [Rule(chosen.part.scorer, chosen.threshold, known_tasks), fallback]
    return Calibration(Guard.from_rules(rules), chosen, options, notes)


def _one_score(
    episodes: list[Episode], method: str, config: str | Path | None, rate: float, seed: int
) -> Calibration:
    options = [_timer(episodes, rate)]
    if method != "timer":
        if given := _given_parameters(episodes, config, failures_needed=0 if config else 2):
            name, part = "entropy", parts.fixed(given, episodes)
        elif (successes := int((~failed(episodes)).sum())) < (needed := 2 * successes_needed(rate) + 1):
            raise InputError(
                f"Tuning uses half of the successes, so a false-alarm rate of {rate:g} takes {needed}, and "
                f"there are {successes}. Record more episodes, raise --false-alarms, or give a --config."
            )
        else:
            name, part = "tuned entropy", parts.tuned_entropy(episodes, seed)
        options.insert(0, _conformal(name, part, episodes, rate))
    return Calibration(Guard(options[0].part.scorer, options[0].threshold), options[0], options)


def _as_the_paper(episodes: list[Episode], config: str | Path | None, seed: int) -> Calibration:
    part = parts.fixed(
        _given_parameters(episodes, config, failures_needed=1) or tune(episodes, seed), episodes
    )
    threshold = youden_threshold(peaks(list(part.traces.values())), failed(episodes))
    chosen = assess("paper", part, episodes, threshold)
    note = (
        "Youden's threshold bounds no false-alarm rate, and these figures come from the episodes that set it."
    )
    return Calibration(Guard(part.scorer, threshold), chosen, [chosen], [note])


def _given_parameters(
    episodes: list[Episode], config: str | Path | None, failures_needed: int
) -> WindowScorer | None:
    """Checks that the paper's score can be fitted to `episodes`, and reads `config` if there is one."""
    if not has_entropy(episodes):
        raise InputError(
            "The paper's score needs entropies, which these episodes lack. Use the default method."
        )
    if (failures := failed(episodes).sum()) < failures_needed:
        raise InputError(
            f"This method needs at least {failures_needed} failures, and there are {failures}. "
            "Record more episodes, or use the default method, which needs none."
        )
    scorer, dof = read_config(config) if config else None, episodes[0].dof
    if scorer and scorer.dof not in (None, dof):
        raise InputError(f"The config {config} weights {scorer.dof} axes, and these episodes have {dof}.")
    return scorer


def _timer(episodes: list[Episode], rate: float) -> Candidate:
    return _conformal("timer", parts.fixed(TimerScorer(), episodes), episodes, rate)


def _conformal(name: str, part: parts.Part, episodes: list[Episode], rate: float) -> Candidate:
    successes = np.array(list(part.success_peaks(episodes).values()))
    return assess(name, part, episodes, conformal_threshold(successes, rate))
