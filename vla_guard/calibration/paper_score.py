"""The paper's score (arXiv 2603.18342) as a guard: as published, or with a bound on false alarms."""

from pathlib import Path

from vla_guard.calibration.bounding import Candidate, assess
from vla_guard.calibration.candidates import CandidateScore, as_given, fitted_on_a_part, untuned_entropy
from vla_guard.calibration.records import Records
from vla_guard.calibration.search import tune
from vla_guard.calibration.thresholds import successes_needed, youden_threshold
from vla_guard.core.errors import InputError
from vla_guard.core.step import Trajectory
from vla_guard.guard import Rule
from vla_guard.guard.file import read_config
from vla_guard.scoring import WindowScorer

UNTUNED, TUNED = "entropy", "tuned entropy"
# With fewer, the half that the search gets has too few for nine parameters.
FAILURES_TO_TUNE = 6
NO_BOUND = (
    "Youden's threshold bounds no false-alarm rate, and these figures come from the episodes that set it."
)


def as_published(records: Records, config: str | Path | None, seed: int) -> Candidate:
    """The search and Youden's threshold, both on all the episodes."""
    fair = records.left_alone
    scorer = _given_parameters(records, config, failures_needed=1) or tune(records.select(fair), seed)
    score = as_given("paper", scorer, records)
    threshold = youden_threshold(score.all_peaks[fair], ~records.success[fair])
    return assess(
        score, Rule(scorer, threshold), float((score.all_peaks[records.fair_successes] > threshold).mean())
    )


def with_bound(records: Records, config: str | Path | None, rate: float, seed: int) -> CandidateScore:
    """With the parameters of `config`, or else with those that a search finds on half of the episodes."""
    given = _given_parameters(records, config, failures_needed=0 if config else 2)
    return as_given(UNTUNED, given, records) if given else _tuned(records, rate, seed)


def candidates(records: Records, rate: float, seed: int) -> list[CandidateScore]:
    """The untuned score and, if the episodes are enough for a search, the tuned one."""
    found = [as_given(UNTUNED, untuned_entropy(), records)]
    enough_successes = records.count_successes() >= 2 * successes_needed(rate)
    if enough_successes and records.fair_failures.sum() >= FAILURES_TO_TUNE:
        found.append(_tuned(records, rate, seed))
    return found


def _tuned(records: Records, rate: float, seed: int) -> CandidateScore:
    def search(lessons: list[Trajectory]) -> WindowScorer:
        # Siblings stay together, so all the failures may have gone to the other half.
        return untuned_entropy() if all(lesson.success for lesson in lessons) else tune(lessons, seed)

    return fitted_on_a_part(TUNED, search, records, successes_needed(rate), seed)


def _given_parameters(
    records: Records, config: str | Path | None, failures_needed: int
) -> WindowScorer | None:
    """Check that the paper's score can be fitted to `records`, and read `config` if there is one."""
    if not records.has_entropy:
        raise InputError(
            "The paper's score needs entropies, which these episodes lack. Use the default method."
        )
    failures = (~records.success).sum()
    if failures < failures_needed:
        raise InputError(
            f"This method needs at least {failures_needed} failures, and there are {failures}. "
            "Record more episodes, or use the default method, which needs none."
        )
    scorer, dof = read_config(config) if config else None, records.space.dof
    if scorer and scorer.dof not in (None, dof):
        raise InputError(f"The config {config} weights {scorer.dof} axes, and these episodes have {dof}.")
    return scorer
