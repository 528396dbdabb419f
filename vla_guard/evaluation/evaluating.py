"""`evaluate`: measure a guard, report on a guarded run, or run the study, whichever the data allows."""

import math
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from vla_guard.calibration import DEFAULT_RATE
from vla_guard.core.errors import InputError
from vla_guard.core.files import check_replaceable, write_atomically
from vla_guard.core.space_file import SpaceLike
from vla_guard.core.wording import some_of
from vla_guard.episodes import Data, Dataset, Episode, Outcome, as_dataset
from vla_guard.episodes.matching import match_guard
from vla_guard.episodes.outcomes import Outcomes
from vla_guard.episodes.record import settle_left_alone
from vla_guard.episodes.run_folder import GUARD_FILE
from vla_guard.evaluation import sentences
from vla_guard.evaluation.comparison import GUARD, Findings
from vla_guard.evaluation.details import Details
from vla_guard.evaluation.guard_check import check_guard, has_acted
from vla_guard.evaluation.progress import Progress
from vla_guard.evaluation.published import suite_name
from vla_guard.evaluation.results import GuardFacts, Measures, Results
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.sources import by_run, data_facts
from vla_guard.evaluation.splits import Families, find_families
from vla_guard.evaluation.totals import run_totals
from vla_guard.guard import Guard
from vla_guard.scoring.kinds import OwnScores


@dataclass
class Evaluation:
    """What `evaluate` found.

    Attributes:
        figures: The results, typed, with NaN for a figure that is undefined.
        measures: The guard's, over all the measured episodes. None if there are none.
        scored: The guard's score at every step of those episodes.
    """

    figures: Results
    measures: Measures | None
    scored: ScoredEpisodes | None
    _details: Details = field(repr=False)

    @property
    def summary(self) -> str:
        """The main finding, in a sentence or two."""
        return self.figures["summary"]

    @cached_property
    def results(self) -> dict[str, Any]:
        """What `evaluate --json` prints: `figures` and `measures` together, with None in place of NaN."""
        unmeasured = dict.fromkeys(Measures.__annotations__) | {"episodes": 0, "failures": 0}
        return _without_nans({**self.figures, **(self.measures or unmeasured)})

    def write_report(self, path: str | Path, progress: Progress | None = None) -> None:
        """Write the report, as one HTML file that loads nothing from the network.

        Args:
            path: The file. If it exists, it must be an earlier report.
            progress: As for `evaluate`.
        """
        # Matplotlib is slow to import, and --json has no need of it.
        from vla_guard.evaluation.report.page import render

        check_report_path(Path(path))
        page = render(self.figures, self._details, Path(path).parent, progress)
        write_atomically(Path(path), page.encode())

    def export(self, folder: str | Path) -> None:
        """Save each of the report's tables as CSV, and each of its plots as SVG and PDF.

        Args:
            folder: A new or empty one.
        """
        from vla_guard.evaluation.report.sections import export

        check_export_folder(Path(folder))
        export(self.figures, self._details, Path(folder))


def check_report_path(path: Path) -> None:
    """Refuse a path at which writing a report would destroy something else."""
    signature = rb"\A\s*<!doctype html>\s*<html[^>]*>(\s*<meta[^>]*>)*\s*<title>vla-guard report</title>"
    check_replaceable(path, signature, "a report of vla-guard's")


def check_export_folder(folder: Path) -> None:
    """Refuse a folder in which the exported files could replace, or be mixed up with, others."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} exists and is not an empty folder. Export to a new one.")


def evaluate(
    data: Data,
    guard: Guard | str | Path | None = None,
    false_alarms: float | None = None,
    *,
    seed: int = 0,
    space: SpaceLike | None = None,
    outcomes: Outcomes | None = None,
    scores: OwnScores = (),
    chunk_steps: int | None = None,
    study: bool = False,
    suite: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a guard beside the timers or, with no guard, cross-validate every method (the study).

    A run that was played under a guard is reported as that guard's, with what its alarms did.

    Args:
        data: A `Dataset`, or the path or paths of recorded episodes.
        guard: A guard, its file, or a suite's name for a ready one.
        false_alarms: The share of successes that the study lets alarm, 0.05 by default. It implies `study`.
        seed: Fixes the study's folds and tuning.
        space: What the actions mean, for data that does not say.
        outcomes: Labels for unlabelled episodes, as for `read_episodes`.
        scores: Your own. The study fits each inside every fold, and a guard's file may need their classes.
        chunk_steps: For a policy that answers in chunks, how many actions of each were executed.
            Only the study of a table needs it, since runs and guards record it.
        study: Run the study even on a guarded run, on those of its episodes that ran to their end.
        suite: The benchmark suite of episodes that name none, so that the paper's figures can be shown.
        progress: Called with what is being done, how many parts of it are done, and how many there are.

    Returns:
        The figures, which can be written as a report.

    Raises:
        InputError: If the guard cannot score these episodes, or the study has too few successes.
    """
    if guard is not None and study:
        raise InputError("The study calibrates guards of its own. Ask for it or give a guard, not both.")
    dataset = _prepared(as_dataset(data, space, outcomes), suite, chunk_steps)
    if isinstance(guard, Guard):
        return _of_guard(dataset, guard, name=None)
    if guard is not None:
        return _of_guard(dataset, Guard.load(guard, scores=scores), name=Path(guard).name)

    is_guarded = all(episode.scores is not None for episode in dataset.episodes if len(episode))
    if is_guarded and not study and false_alarms is None:
        file = _guard_of_run(dataset.episodes)
        if file:
            name = f"{file.resolve().parent.name}/{file.name}"
            try:
                return _of_guard(dataset, Guard.load(file, scores=scores), name, is_the_runs_own=True)
            except InputError as error:
                return _as_recorded(dataset, str(error))
        if _was_cut_short(dataset.episodes):
            return _as_recorded(dataset, "No one guard is kept with all these episodes. Give one as --guard.")

    # The study needs scikit-learn, which is slow to import.
    from vla_guard.evaluation.study import Study

    families, notes = _measurable(dataset)
    if not families:
        return _as_recorded(
            dataset, " ".join(["The study needs labelled episodes that ran to their end.", *notes])
        )
    dataset.check_space()
    rate = DEFAULT_RATE if false_alarms is None else false_alarms
    return _assemble(dataset, Study(dataset, families, rate, seed, scores, progress).run(), notes)


def _prepared(dataset: Dataset, suite: str | None, chunk_steps: int | None) -> Dataset:
    """`dataset` with what the caller adds to it, which must not contradict what it says."""
    if all(episode.outcome is Outcome.CRASHED for episode in dataset.episodes):
        raise InputError("There are no finished episodes here.")
    if chunk_steps is not None and (chunk_steps < 1 or dataset.chunk_steps not in (None, chunk_steps)):
        raise InputError(f"chunk_steps must be {dataset.chunk_steps or '1 or more'} here, not {chunk_steps}.")
    named = sorted({suite_name(episode.suite) for episode in dataset.episodes if episode.suite})
    if suite and all(episode.suite for episode in dataset.episodes) and named != [suite_name(suite)]:
        raise InputError(
            f"--suite {suite} is for episodes that name no suite, and these are of {some_of(named)}. "
            "Leave it out."
        )
    episodes = [
        replace(episode, left_alone=left_alone, suite=episode.suite or suite)
        for episode, left_alone in zip(dataset.episodes, settle_left_alone(dataset.episodes))
    ]
    return replace(dataset, episodes=episodes, chunk_steps=chunk_steps or dataset.chunk_steps)


def _of_guard(dataset: Dataset, guard: Guard, name: str | None, is_the_runs_own: bool = False) -> Evaluation:
    dataset = match_guard(dataset, guard)
    families, notes = _measurable(dataset)
    acted = is_the_runs_own or has_acted(guard, dataset)
    if not acted and any(episode.scores is not None for episode in dataset.episodes):
        notes.append(
            "These episodes were recorded under another guard, whose scores and alarms are not shown. "
            "This guard scores each afresh, as far as the policy played it."
        )
    findings = check_guard(guard, dataset, list(families), acted)
    return _assemble(dataset, findings, notes, guard, name, acted)


def _as_recorded(dataset: Dataset, why: str) -> Evaluation:
    note = f"Only what was recorded is shown, with no timer beside it. {why}"
    return _assemble(dataset, Findings(), [note], acted=True)


def _assemble(
    dataset: Dataset,
    findings: Findings,
    notes: list[str],
    guard: Guard | None = None,
    name: str | None = None,
    acted: bool = False,
) -> Evaluation:
    """`acted` says that the report is about the guard that raised the recorded alarms."""
    episodes, overall = dataset.episodes, findings.overall
    scored, measures = (overall.scored[GUARD], overall.methods[GUARD]) if overall else (None, None)
    runs = by_run(episodes, scored)
    totals = run_totals(episodes)
    outcomes = sentences.describe_runs(runs) if runs else sentences.describe_outcomes(totals)

    # A guard that has drifted is not the one that was calibrated, whatever it saves.
    is_judged = overall is not None and not findings.drift
    comparison = sentences.describe_comparison(overall) if overall and is_judged else None
    if comparison and measures and findings.target and measures["false_alarm_rate"] > findings.target:
        comparison += f" {sentences.describe_excess(measures, findings.target, guard)}"
    # Where alarms cut a run short, how it ended matters more than the few episodes that ran on.
    is_about_the_run = acted and _was_cut_short(episodes)
    is_another_guards = not acted and any(episode.scores is not None for episode in episodes)
    score = next(iter(findings.rules), None)
    figures = Results(
        summary=findings.drift or (outcomes if is_about_the_run or not comparison else comparison),
        comparison=comparison,
        stopping=sentences.describe_stopping(measures) if measures else None,
        beats_timers=overall.beats_timers() if overall and is_judged else None,
        target_false_alarm_rate=findings.target,
        drift=findings.drift,
        date=date.today().isoformat(),
        data=data_facts(dataset),
        guard=GuardFacts(name=name, score=score, rules=findings.rules) if guard else None,
        own_calibration_episodes=findings.own_episodes,
        run=totals if acted or (_was_cut_short(episodes) and not is_another_guards) else None,
        runs=runs,
        pooled=overall.methods if overall and len(findings.suites) > 1 else None,
        suites=findings.suites,
        transfer=findings.transfer,
        notes=dataset.notes + notes + findings.notes,
    )
    return Evaluation(figures, measures, scored, Details(dataset, scored, guard, acted))


def _measurable(dataset: Dataset) -> tuple[Families, list[str]]:
    """The successes and failures that ran to their end whatever their score, and notes on the rest."""
    labelled = [episode for episode in dataset.unaided() if episode.left_alone]
    families = find_families(labelled, dataset)
    repeats = [episode.name for episode in labelled if episode not in families]
    notes = []
    if not any(episode.left_alone for episode in dataset.episodes):
        notes.append(
            "No episode was left to run on whatever the guard said, so false alarms cannot be measured. "
            "Run with --run-on 0.2, or with --on-alarm log."
        )
    if repeats:
        notes.append(
            f"Copies and near-copies count once, which leaves out {len(repeats)} of {len(labelled)} "
            f"episodes: {some_of(repeats)}."
        )
    return families, notes


def _was_cut_short(episodes: list[Episode]) -> bool:
    """Whether an alarm could have ended any of them, or handed it over."""
    return any(not episode.left_alone and episode.outcome is not Outcome.CRASHED for episode in episodes)


def _guard_of_run(episodes: list[Episode]) -> Path | None:
    """The guard's file, if every episode comes from a run's folder that holds the same one."""
    sources = {episode.source for episode in episodes}
    files = sorted(source / GUARD_FILE for source in sources if source and (source / GUARD_FILE).is_file())
    is_shared = len(files) == len(sources) and len({file.read_bytes() for file in files}) == 1
    return files[0] if is_shared else None


def _without_nans(value: Any) -> Any:
    """JSON has no NaN, so a measure that is undefined becomes None."""
    if isinstance(value, dict):
        return {key: _without_nans(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nans(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
