"""From recorded episodes to a guard."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from vla_guard.calibration import paper_score
from vla_guard.calibration.bounding import Candidate, bound, with_rate
from vla_guard.calibration.candidates import as_given, own_score
from vla_guard.calibration.default_guard import DefaultGuard
from vla_guard.calibration.demonstrations import read_demonstrations
from vla_guard.calibration.notes import SignStatus, notes_on_records, notes_on_threshold, sign_statuses
from vla_guard.calibration.records import Records
from vla_guard.calibration.thresholds import successes_needed
from vla_guard.calibration.weights import Weights, starting_weights
from vla_guard.core.errors import InputError
from vla_guard.core.profile import ActionProfile
from vla_guard.core.provenance import Provenance
from vla_guard.core.space_file import SpaceLike
from vla_guard.episodes import Data, Dataset, as_dataset
from vla_guard.episodes.outcomes import Outcomes
from vla_guard.episodes.record import common_model
from vla_guard.guard import Guard
from vla_guard.scoring import Scorer, TimerScorer
from vla_guard.scoring.kinds import BUILT_IN, OwnScores

METHODS = ("auto", "paper", "entropy", "timer")
DEFAULT_RATE = 0.05
# With no rate asked for, this many successes still make a guard. They bound false alarms at 10%.
FEWEST_SUCCESSES = 9
NO_RATE_FROM_DEMONSTRATIONS = (
    "These are demonstrations, so the policy's false-alarm rate is unknown: a policy that moves at another "
    "tempo alarms more often. Record its rollouts, and calibrate on those with --demonstrations."
)


@dataclass
class Calibration:
    """A guard, and how it was arrived at.

    Attributes:
        guard: Ready to use or to save.
        chosen: The guard's best rule, and how it did on episodes left out of its fit.
        candidates: The same for the guard's other rules, and for the scores that were passed over.
        notes: What the user should know.
        signs: For the default method, what the guard watches for, and what would turn on the rest.
    """

    guard: Guard
    chosen: Candidate
    candidates: list[Candidate]
    notes: list[str] = field(default_factory=list)
    signs: list[SignStatus] = field(default_factory=list)


def calibrate(
    data: Data | None = None,
    false_alarms: float | None = None,
    *,
    method: str = "auto",
    config: str | Path | None = None,
    seed: int = 0,
    space: SpaceLike | None = None,
    outcomes: Outcomes | None = None,
    scores: OwnScores = (),
    demonstrations: Data | None = None,
    chunk_steps: int | None = None,
    weights: Weights | None = None,
) -> Calibration:
    """Fit a guard to a policy's episodes. docs/calibration.md describes the methods.

    Args:
        data: The policy's episodes: a data set, or the path or paths of runs and tables.
        false_alarms: The share of successes that may alarm. Unless given it is 0.05, or the least that 9
            to 18 successes allow. The paper's method then uses Youden's index instead.
        method: "auto", "paper", "entropy", "timer", or the `kind` of one of `scores`.
        config: Fixes the paper's parameters: a file, or a suite's name for its Table A1 settings.
        seed: Fixes the splits and the search.
        space: What the actions mean, if the data does not say.
        outcomes: Labels for unlabelled episodes, as for `read_episodes`.
        scores: Your own. Each is fitted, bounded and listed, and "auto" takes one that clearly saves more.
        demonstrations: A person's episodes of the same tasks. They teach the routes and set no threshold.
            With no `data` they make a guard alone, which claims no false-alarm rate for the policy.
        chunk_steps: For a policy that answers in chunks, how many actions of each were executed. Runs that
            vla-guard recorded say so themselves.
        weights: The default score's starting weights, in place of those that ship.

    Returns:
        The guard, with how its scores did on held-out episodes and what it watches for.

    Raises:
        InputError: If the episodes are too few for the rate, or lack what the method reads.
    """
    own = _instances(scores)
    from_demonstrations = data is None
    if data is None:
        if demonstrations is None:
            raise InputError("There are no episodes to calibrate on. Name the policy's, or demonstrations.")
        data, demonstrations = as_dataset(demonstrations, space, outcomes="success"), None
    _check_options(method, config, own, demonstrations)
    dataset = _in_chunks(as_dataset(data, space, outcomes), chunk_steps)
    records = Records.of(dataset)
    if not records.fair_successes.any():
        count = records.left_alone.sum() + len(records.repeats)
        raise InputError(f"All {count} episodes are failures. A threshold is set on successes: record some.")
    notes = dataset.notes + notes_on_records(records)

    if from_demonstrations:
        notes.append(NO_RATE_FROM_DEMONSTRATIONS)

    rate, signs = None, []
    if method == "paper" and false_alarms is None:
        candidates = [paper_score.as_published(records, config, seed)]
        rules = [candidates[0].rule]
        notes.append(paper_score.NO_BOUND)
    else:
        rate = _settle_rate(false_alarms, records, [] if from_demonstrations else notes)
        if method == "auto" and not config:
            shown = [] if demonstrations is None else read_demonstrations(demonstrations, records.space)
            starting = weights or starting_weights()
            kept, passed_over = DefaultGuard(records, shown, own, starting, rate, seed, notes).fit()
            rules, candidates = [candidate.rule for candidate in kept], kept + passed_over
            signs = sign_statuses(rules, records)
        else:
            candidates = _one_score(records, method, config, own, rate, seed)
            rules = [candidates[0].rule]

    chosen = candidates[0]
    if rate:
        notes += notes_on_threshold(chosen.rule, rate)
    reads_entropy = any(rule.scorer.needs_entropy for rule in rules)
    provenance = _provenance(dataset, records, chosen.name, rate, reads_entropy, from_demonstrations)
    guard = Guard.from_rules(rules, space=dataset.space, provenance=provenance)
    return Calibration(guard, chosen, candidates, notes, signs)


def with_false_alarms(guard: Guard, rate: float) -> Guard:
    """A copy of a calibrated guard for another false-alarm rate, made without its episodes.

    Args:
        guard: From `calibrate`, or from a file that it wrote.
        rate: The share of successes that may alarm, between 0 and 1.

    Raises:
        InputError: If the guard was calibrated on too few successes for `rate`.
    """
    provenance = guard.provenance
    if provenance and not provenance.from_demonstrations:
        provenance = replace(provenance, false_alarms=rate)
    rules = [with_rate(rule, rate) for rule in guard.rules]
    return Guard.from_rules(rules, guard.on_alarm, space=guard.space, provenance=provenance)


def _provenance(
    dataset: Dataset,
    records: Records,
    method: str,
    false_alarms: float | None,
    reads_entropy: bool,
    from_demonstrations: bool,
) -> Provenance:
    """The `calibrated_on` section of a guard fitted to the `records` of `dataset`."""
    episodes = dataset.unaided()
    return Provenance(
        dof=episodes[0].dof,
        successes=int(records.fair_successes.sum()),
        failures=int((~records.success).sum()),
        method=method,
        false_alarms=None if from_demonstrations else false_alarms,
        from_demonstrations=from_demonstrations,
        suites=sorted({episode.suite for episode in episodes if episode.suite}),
        model=common_model(episodes),
        entropy_from_safe=dataset.entropy_from_safe and reads_entropy,
        date=date.today().isoformat(),
        chunk_steps=dataset.chunk_steps,
        control_rate=dataset.control_rate,
        signal_sizes={name: rows.shape[1] for episode in episodes for name, rows in episode.signals.items()},
        profile=ActionProfile.of(dataset.action_space, [(e.actions, e.signals) for e in episodes]),
        episodes=sorted({episode.fingerprint for episode in episodes}),
    )


def _one_score(
    records: Records, method: str, config: str | Path | None, own: list[Scorer], rate: float, seed: int
) -> list[Candidate]:
    """The score that `method` names, then the user's others and the timer."""
    scores = [own_score(scorer, records, successes_needed(rate), seed) for scorer in own]
    scores.append(as_given("timer", TimerScorer(), records))
    if method in ("auto", "paper", "entropy"):
        scores.insert(0, paper_score.with_bound(records, config, rate, seed))
    else:
        scores.sort(key=lambda score: score.name != method)
    return [bound(score, rate) for score in scores]


def _in_chunks(dataset: Dataset, chunk_steps: int | None) -> Dataset:
    if chunk_steps is None:
        return dataset
    if type(chunk_steps) is not int or chunk_steps < 1:
        raise InputError(f"chunk_steps must be a whole number of 1 or more, not {chunk_steps!r}.")
    if dataset.chunk_steps not in (None, chunk_steps):
        raise InputError(
            f"These episodes executed {dataset.chunk_steps} actions of each chunk, not {chunk_steps}."
        )
    return replace(dataset, chunk_steps=chunk_steps)


def _instances(scores: OwnScores) -> list[Scorer]:
    for score in scores:
        if not (isinstance(score, Scorer) or (isinstance(score, type) and issubclass(score, Scorer))):
            raise InputError(f"scores must hold vla_guard.scoring.Scorer objects or classes, not {score!r}.")
    return [score() if isinstance(score, type) else score for score in scores]


def _check_options(
    method: str, config: str | Path | None, own: Sequence[Scorer], demonstrations: Data | None
) -> None:
    kinds = [scorer.kind for scorer in own]
    taken = [*METHODS, *kinds]
    clashes = [s.kind for s in own if taken.count(s.kind) > 1 or BUILT_IN.get(s.kind, type(s)) is not type(s)]
    if clashes:
        raise InputError(f"Each score needs a kind of its own, and {clashes[0]!r} is taken.")
    if method not in taken:
        raise InputError(f"method is one of {', '.join(taken)}, not {method!r}.")
    if config and method not in ("auto", "paper", "entropy"):
        raise InputError(f"A config holds the paper's parameters, so the method {method} takes none.")
    if demonstrations is not None and (config or method != "auto"):
        raise InputError("Demonstrations teach routes, which only the default method has.")


def _settle_rate(asked: float | None, records: Records, notes: list[str]) -> float:
    """The rate to calibrate for. Refuses if there are too few successes for it."""
    rate = DEFAULT_RATE if asked is None else asked
    successes, needed = records.count_successes(), successes_needed(rate)
    if successes >= needed:
        return rate
    if asked is None and successes >= FEWEST_SUCCESSES:
        notes.append(
            f"{successes} successes bound false alarms at {1 / (successes + 1):.1%}, and no lower. "
            f"{needed} would allow {rate:.0%}."
        )
        return 1 / (successes + 1)
    has_repeats = records.repeats or successes < records.fair_successes.sum()
    uncounted = ", not counting repeats" if has_repeats else ""
    advice = f": {FEWEST_SUCCESSES} make a guard for 10%" if asked is None else ", or raise --false-alarms"
    raise InputError(
        f"A false-alarm rate of {rate:g} takes at least {needed} successes, and there are "
        f"{successes}{uncounted}. Record more episodes{advice}."
    )
