"""Is a guard worth turning on? Its measures beside a timer's, and the paper's study."""

import math
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from vla_guard.calibration import DEFAULT_RATE
from vla_guard.calibration.thresholds import successes_needed
from vla_guard.core.errors import InputError
from vla_guard.core.files import check_replaceable, write_atomically
from vla_guard.core.space_file import SpaceLike
from vla_guard.episodes import Data, Dataset, Episode, as_dataset
from vla_guard.episodes.matching import match_guard
from vla_guard.episodes.record import failed, has_entropy
from vla_guard.evaluation import published
from vla_guard.evaluation.comparison import HEADLINE, Comparison, success_by_task
from vla_guard.evaluation.deployment import (
    can_calibrate,
    cross_validate,
    episode_splits,
    matched_timers,
    task_splits,
)
from vla_guard.evaluation.methods import GUARD, TUNED, entropy_methods
from vla_guard.evaluation.metrics import ScoredEpisodes
from vla_guard.evaluation.paper import PaperStudy, transfer
from vla_guard.guard import Guard


@dataclass
class Evaluation:
    """`results` is what `evaluate --json` prints. `scored` has the guard's score at every step."""

    results: dict[str, Any]
    scored: ScoredEpisodes

    @property
    def summary(self) -> str:
        return self.results["summary"]

    def write_report(self, path: str | Path) -> None:
        """One HTML file that loads nothing else."""
        from vla_guard.evaluation.report.page import render

        check_report_path(Path(path))
        write_atomically(Path(path), render(self.results, self.scored).encode())


def check_report_path(path: Path) -> None:
    """Refuse a path at which writing a report would destroy something else."""
    check_replaceable(path, rb"<title>vla-guard report", "a report of vla-guard's")


def evaluate(
    data: Data,
    guard: Guard | str | Path | None = None,
    false_alarms: float = DEFAULT_RATE,
    *,
    seed: int = 0,
    space: SpaceLike | None = None,
) -> Evaluation:
    """Score `guard` on the episodes or, with no guard, run the whole study at the rate `false_alarms`."""
    if isinstance(guard, str | Path):
        guard = Guard.load(guard)
    dataset = as_dataset(data, space)
    if guard:
        dataset = match_guard(dataset, guard)
    overall, details = _score_guard(guard, dataset) if guard else _study(dataset, false_alarms, seed)
    scored = overall.scored[GUARD]
    results = {
        "summary": overall.sentence(),
        "beats_timers": overall.beats_timers(),
        "episodes": len(scored.episodes),
        "failures": int(scored.failed.sum()),
        **overall.methods[GUARD],
        **details,
        "notes": dataset.notes + details["notes"],
    }
    return Evaluation(_without_nans(results), scored)


def _score_guard(guard: Guard, dataset: Dataset) -> tuple[Comparison, dict[str, Any]]:
    episodes = dataset.labelled()
    notes = []
    known = set(guard.provenance.episodes) if guard.provenance else set()
    if own := sum(episode.fingerprint in known for episode in episodes):
        notes.append(
            f"{own} of these {len(episodes)} episodes are the guard's own calibration episodes, so its "
            "figures here are optimistic. Evaluate it on episodes that it has not seen."
        )

    def compare(scored: ScoredEpisodes) -> Comparison:
        return Comparison.of(chain([(GUARD, scored)], matched_timers(scored)))

    scored = ScoredEpisodes.by(guard, episodes, dataset)
    overall, new = compare(scored), [not guard.knows(episode.task) for episode in episodes]
    if any(new):
        notes.append(
            f"{sum(new)} episodes are of tasks that calibration never saw: task-independent scores only."
        )
    section = _section("all episodes", episodes, overall, compare(scored.subset(new)) if any(new) else None)
    return overall, {"own_calibration_episodes": own, "suites": [section], "notes": notes}


def _study(dataset: Dataset, rate: float, seed: int) -> tuple[Comparison, dict[str, Any]]:
    sections, studies, comparisons, notes = [], [], [], []
    by_suite = sorted(dataset.labelled(), key=_suite)
    for suite, episodes in ((suite, list(group)) for suite, group in groupby(by_suite, _suite)):
        if not can_calibrate(splits := episode_splits(episodes, seed), rate):
            raise InputError(
                f"The study holds a tenth of a suite out, so a false-alarm rate of {rate:g} takes "
                f"{math.ceil(successes_needed(rate) / 0.9)} successes, and {suite} has "
                f"{(~failed(episodes)).sum()}. Record more episodes, raise --false-alarms, "
                "or evaluate a --guard."
            )
        untuned = entropy_methods() if has_entropy(episodes) else {}
        comparisons.append(known := Comparison.of(cross_validate(dataset, splits, untuned, rate, seed)))
        if left_out := [name for name in (*entropy_methods(), TUNED) if name not in known.methods]:
            cause = "too few episodes to tune on" if has_entropy(episodes) else "no entropies"
            notes.append(f"{suite} has {cause}, so these are left out: {', '.join(left_out)}.")
        new = None
        if can_calibrate(splits := task_splits(episodes, seed), rate):
            new = Comparison.of(cross_validate(dataset, splits, untuned, rate, seed))
        else:
            notes.append(f"{suite} has too few tasks or successes to leave tasks out of calibration.")
        sections.append(_section(suite, episodes, known, new))
        if failed(episodes).sum() >= 2:
            studies.append(PaperStudy(suite, episodes, untuned, seed))
            sections[-1]["paper"] = studies[-1].as_json()
    pooled = ((name, ScoredEpisodes.join([each.scored[name] for each in comparisons])) for name in HEADLINE)
    overall = comparisons[0] if len(comparisons) == 1 else Comparison.of(pooled)
    return overall, {
        "target_false_alarm_rate": rate,
        "suites": sections,
        "transfer": transfer(studies),
        "notes": notes,
    }


def _section(name: str, episodes: list[Episode], known: Comparison, new: Comparison | None) -> dict[str, Any]:
    return {
        "name": name,
        "episodes": len(episodes),
        "success_rate": float(1 - failed(episodes).mean()),
        "published_success_rate": published.SUCCESS_RATE.get(name),
        "methods": known.methods,
        "left_out_tasks": new and new.methods,
        "curves": known.curves,
        "tasks": success_by_task(episodes),
        "paper": None,
    }


def _suite(episode: Episode) -> str:
    return episode.suite or "this data set"


def _without_nans(value: Any) -> Any:
    """JSON has no NaN, so a measure that is undefined becomes None."""
    if isinstance(value, dict):
        return {key: _without_nans(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nans(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
