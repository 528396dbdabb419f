"""Is a guard worth turning on, and how did it do? `evaluate` picks the report that the data allows."""

import math
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from vla_guard.calibration import DEFAULT_RATE
from vla_guard.core.errors import InputError
from vla_guard.core.files import check_replaceable, write_atomically
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space_file import SpaceLike
from vla_guard.episodes import Data, Dataset, Episode, Outcome, as_dataset
from vla_guard.episodes.matching import match_guard
from vla_guard.episodes.record import settle_left_alone
from vla_guard.episodes.run_folder import GUARD_FILE
from vla_guard.evaluation.comparison import Comparison
from vla_guard.evaluation.methods import GUARD
from vla_guard.evaluation.one_guard import GuardCheck, raised_the_alarms
from vla_guard.evaluation.progress import Progress
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.splits import Families, find_families
from vla_guard.evaluation.stories import Storyteller
from vla_guard.evaluation.study import Study
from vla_guard.evaluation.totals import describe_run, run_totals
from vla_guard.guard import Guard
from vla_guard.scoring.kinds import OwnScores

# The guard's measures, which stand at the top of the results. They are None with nothing to measure on.
MEASURES = ("steps_saved", "false_alarm_rate", "recall", "alarm_step", "auroc", "auroc_truncated")


@dataclass
class Evaluation:
    """What `evaluate` found.

    Attributes:
        results: What `evaluate --json` prints.
        scored: The guard's score at every step of the episodes that were left alone, if there are any.
    """

    results: dict[str, Any]
    scored: ScoredEpisodes | None
    _storyteller: Storyteller = field(repr=False)

    @property
    def summary(self) -> str:
        return self.results["summary"]

    def write_report(self, path: str | Path, progress: Progress | None = None) -> None:
        """Write one HTML file that loads nothing from the network. Only a report is ever replaced."""
        # Matplotlib is slow to import, and --json has no need of it.
        from vla_guard.evaluation.report.page import render

        check_report_path(Path(path))
        page = render(self.results, self._storyteller, Path(path).parent, progress)
        write_atomically(Path(path), page.encode())


def check_report_path(path: Path) -> None:
    """Refuse a path at which writing a report would destroy something else."""
    signature = rb"\A\s*<!doctype html>\s*<html[^>]*>(\s*<meta[^>]*>)*\s*<title>vla-guard report</title>"
    check_replaceable(path, signature, "a report of vla-guard's")


def evaluate(
    data: Data,
    guard: Guard | str | Path | None = None,
    false_alarms: float | None = None,
    *,
    seed: int = 0,
    space: SpaceLike | None = None,
    scores: OwnScores = (),
    chunk_steps: int | None = None,
    study: bool = False,
    suite: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a guard beside the timers or, with no guard, run the whole study.

    A run that was played under a guard is reported as that guard's, with what its alarms did.

    Args:
        data: Episodes, or the path or paths of some.
        guard: A guard, its file, or a suite's name for a ready one.
        false_alarms: The rate that the study calibrates for. It defaults to 0.05, and implies `study`.
        seed: Of the study's folds and tuning.
        space: What the actions mean, for data that does not say.
        scores: Your own. The study fits each inside every fold; a guard's file may need their classes.
        chunk_steps: For a policy that answers in chunks, how many actions of each were executed.
            Only the study of a table needs it; runs and guards say so themselves.
        study: Run the study even on a guarded run, on those of its episodes that were left alone.
        suite: The benchmark suite of episodes that name none, for the paper's figures to stand beside.
        progress: Called with what is being done, the parts of it that are done, and their number.
    """
    if guard is not None and study:
        raise InputError("The study calibrates guards of its own. Ask for it or give a guard, not both.")
    dataset = as_dataset(data, space)
    episodes = [
        replace(episode, left_alone=left_alone, suite=episode.suite or suite)
        for episode, left_alone in zip(dataset.episodes, settle_left_alone(dataset.episodes))
    ]
    if all(episode.outcome is Outcome.CRASHED for episode in episodes):
        raise InputError("There are no finished episodes here.")
    if chunk_steps is not None and (chunk_steps < 1 or dataset.chunk_steps not in (None, chunk_steps)):
        raise InputError(f"chunk_steps must be {dataset.chunk_steps or '1 or more'} here, not {chunk_steps}.")
    dataset = replace(dataset, episodes=episodes, chunk_steps=chunk_steps or dataset.chunk_steps)

    if isinstance(guard, Guard):
        return _of_guard(dataset, guard, name=None)
    if guard is not None:
        return _of_guard(dataset, Guard.load(guard, scores=scores), name=Path(guard).name)
    if not study and false_alarms is None:
        kept = _guard_of_run(episodes)
        if kept:
            return _of_run(dataset, kept, scores)
        if all(episode.scores is not None for episode in episodes if len(episode)) and _was_cut(episodes):
            return _as_recorded(dataset, "The run does not hold its guard. Give it as --guard.")
    rate = DEFAULT_RATE if false_alarms is None else false_alarms
    return _of_study(dataset, rate, seed, scores, progress)


def _of_study(
    dataset: Dataset, rate: float, seed: int, scores: OwnScores, progress: Progress | None
) -> Evaluation:
    episodes, notes = _measurable(dataset)
    if not episodes:
        return _as_recorded(dataset, "The study needs episodes that were left alone.")
    dataset.check_space()
    study = Study(dataset, episodes, rate, seed, scores, progress)
    details = {"target_false_alarm_rate": rate, "suites": study.sections, "transfer": study.transfer()}
    return _assemble(dataset, study.overall, details, notes + study.notes)


def _of_run(dataset: Dataset, file: Path, scores: OwnScores) -> Evaluation:
    """A run under the guard that its folder holds. What happened can be told even if that is no use."""
    try:
        guard = Guard.load(file, scores=scores)
        return _of_guard(dataset, guard, f"{file.resolve().parent.name}/{file.name}", was_in_charge=True)
    except InputError as error:
        return _as_recorded(dataset, str(error))


def _of_guard(dataset: Dataset, guard: Guard, name: str | None, was_in_charge: bool = False) -> Evaluation:
    dataset = match_guard(dataset, guard)
    episodes, notes = _measurable(dataset)
    was_in_charge = was_in_charge or raised_the_alarms(guard, dataset.episodes)
    if not was_in_charge and any(
        episode.alarms and episode.scores is not None for episode in dataset.episodes
    ):
        notes.append("The run's own alarms are another guard's, or faults. This guard scores it afresh.")
    check = GuardCheck(guard, dataset, list(episodes), was_in_charge)
    details = {
        "guard": _describe_guard(guard, name),
        "drift": check.drift,
        "own_calibration_episodes": check.own_episodes,
        "suites": check.sections,
    }
    return _assemble(dataset, check.overall, details, notes + check.notes, guard if was_in_charge else None)


def _as_recorded(dataset: Dataset, why: str) -> Evaluation:
    return _assemble(dataset, None, {}, [f"Only what was recorded is shown, with no timer beside it. {why}"])


def _assemble(
    dataset: Dataset,
    overall: Comparison | None,
    details: dict[str, Any],
    notes: list[str],
    in_charge: Guard | None = None,
) -> Evaluation:
    """`in_charge` is the guard that raised the recorded alarms, where that is known."""
    scored = overall.scored[GUARD] if overall else None
    run = _totals_of_guarded(dataset.episodes)
    drift = details.get("drift")
    # A guard that has drifted is not the one that was calibrated, whatever it saves.
    ruling = None if drift else overall
    comparison = ruling.sentence() if ruling else None
    # Where alarms cut a run short, how it ended matters more than the few episodes that ran on.
    is_about_the_run = comparison is None or (in_charge is not None and _was_cut(dataset.episodes))
    headline = describe_run(run or run_totals(dataset.episodes))[0] if is_about_the_run else comparison
    results = {
        "summary": drift or headline,
        "beats_timers": ruling.beats_timers() if ruling else None,
        "comparison": comparison,
        "episodes": len(scored.episodes) if scored else 0,
        "failures": int(scored.failed.sum()) if scored else 0,
        **(overall.methods[GUARD] if overall else dict.fromkeys(MEASURES)),
        "date": date.today().isoformat(),
        "data": _describe_data(dataset),
        "guard": None,
        "drift": None,
        "run": run,
        "suites": [],
        **details,
        "notes": dataset.notes + notes,
    }
    return Evaluation(_without_nans(results), scored, Storyteller(dataset, scored, in_charge))


def _totals_of_guarded(episodes: list[Episode]) -> dict[str, Any] | None:
    """The totals of the episodes that a guard or an operator watched, if there are any."""
    guarded = [episode for episode in episodes if episode.scores is not None or not episode.left_alone]
    if all(episode.outcome is Outcome.CRASHED for episode in guarded):
        return None
    return run_totals(guarded)


def _measurable(dataset: Dataset) -> tuple[Families, list[str]]:
    """The successes and failures that were left alone, each once, and notes on the rest."""
    labelled = [episode for episode in dataset.unaided() if episode.left_alone]
    episodes = find_families(labelled, dataset)
    notes = []
    if not labelled:
        notes.append(
            "No episode was left to run on whatever the guard said, so false alarms cannot be measured. "
            "Run with --run-on 0.2, or with --on-alarm log."
        )
    if len(episodes) < len(labelled):
        repeats = len(labelled) - len(episodes)
        notes.append(
            f"Copies and near-copies count once, which leaves out {repeats} of {len(labelled)} episodes."
        )
    return episodes, notes


def _was_cut(episodes: list[Episode]) -> bool:
    """Whether an alarm could have ended any of them, or handed it over."""
    return any(not episode.left_alone and episode.outcome is not Outcome.CRASHED for episode in episodes)


def _guard_of_run(episodes: list[Episode]) -> Path | None:
    """The guard's file, if every episode comes from a run's folder that holds the same one."""
    sources = {episode.source for episode in episodes}
    files = sorted(source / GUARD_FILE for source in sources if source and (source / GUARD_FILE).is_file())
    all_guarded = all(episode.scores is not None for episode in episodes if len(episode))
    if all_guarded and len(files) == len(sources) and len({file.read_bytes() for file in files}) == 1:
        return files[0]
    return None


def _describe_guard(guard: Guard, name: str | None) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name, "score": guard.scorer.kind, "calibration": None}
    provenance = guard.provenance
    if provenance:
        described["score"] = provenance.method
        described["calibration"] = {
            "false_alarms": provenance.false_alarms,
            "successes": provenance.successes,
            "failures": provenance.failures,
            "suites": provenance.suites,
            "model": _model_name(provenance.model) if provenance.model else None,
            "date": provenance.date,
        }
    return described


def _describe_data(dataset: Dataset) -> dict[str, Any]:
    """By names and not by paths, since a report is sent to others."""
    episodes = dataset.episodes
    sources = {episode.source for episode in episodes if episode.source}
    return {
        "names": sorted(source.resolve().name for source in sources),
        "episodes": len(episodes),
        "tasks": len({episode.key for episode in episodes}),
        "suites": sorted({episode.suite for episode in episodes if episode.suite}),
        "models": sorted({_model_name(episode.model) for episode in episodes if episode.model}),
        "chunk_steps": dataset.chunk_steps,
    }


def _model_name(model: ModelIdentity) -> str:
    """A folder's name says little, so it gets the name of the data that its actions are scaled by."""
    if model.checkpoint and model.on_hub:
        return model.checkpoint
    return f"{model.checkpoint or 'unnamed'} ({model.unnorm_key})"


def _without_nans(value: Any) -> Any:
    """JSON has no NaN, so a measure that is undefined becomes None."""
    if isinstance(value, dict):
        return {key: _without_nans(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nans(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
