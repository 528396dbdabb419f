"""What stopping saves and costs on OpenVLA's recorded episodes, and how well a stopped run shows its rate.

python -m scripts.stopping_study REFERENCE

Each episode is scored by a guard that was calibrated on other initial states of its suite, as in `evaluate`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scripts.real_episodes import SUITES
from vla_guard import evaluate
from vla_guard.episodes import Episode, Outcome
from vla_guard.episodes.record import Alarm
from vla_guard.evaluation.own_rate import OwnRate
from vla_guard.evaluation.scored import ScoredEpisodes

RUN_SIZES, RUN_ON_SHARES = (50, 150, 400), (0.1, 0.2, 0.5)


class Coverage(NamedTuple):
    """Over many runs: how often the interval held the true rate, its mean width, and the estimate's bias."""

    covered: float
    width: float
    bias: float


def as_played(scored: ScoredEpisodes) -> list[tuple[Episode, Episode]]:
    """Each episode as it would be recorded if it were left to run on, and if an alarm stopped it."""
    pairs = []
    for episode, step, alarmed in zip(scored.episodes, scored.alarms, scored.alarmed):
        alarms = [Alarm(step, 1.0, 0.0, "", [])] if alarmed else []
        ran_on = replace(episode, alarms=alarms, scores=np.zeros(len(episode)), left_alone=True)
        guarded = replace(ran_on, left_alone=False)
        if alarmed:
            guarded = replace(guarded, outcome=Outcome.STOPPED, success=False)
        pairs.append((ran_on, guarded))
    return pairs


def coverage(scored: ScoredEpisodes, size: int, run_on: float, draws: int) -> Coverage:
    """Draws runs of `size` episodes with replacement, so that the true rate is that of all of `scored`."""
    rng = np.random.default_rng(0)
    pairs, truth = as_played(scored), 1 - scored.failed.mean()
    intervals, estimates = [], []
    for _ in range(draws):
        drawn = [pairs[index] for index in rng.integers(len(pairs), size=size)]
        own = OwnRate.of([ran_on if rng.random() < run_on else guarded for ran_on, guarded in drawn])
        intervals.append(own.interval)
        estimates += [] if own.estimate is None else [own.estimate]
    low, high = np.transpose(intervals)
    covered = (low <= truth) & (truth <= high)
    return Coverage(covered.mean(), np.mean(high - low), np.mean(estimates) - truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--false-alarms", type=float, default=0.05)
    parser.add_argument("--draws", type=int, default=1000)
    args = parser.parse_args()
    files = [args.reference / "episodes" / f"{suite}.parquet" for suite in SUITES]
    evaluation = evaluate(files, false_alarms=args.false_alarms)
    assert evaluation.scored
    print(evaluation.figures["comparison"], evaluation.figures["stopping"], sep="\n")
    print("| Episodes | Left to run on | Covered | Mean width | Bias |")
    for size in RUN_SIZES:
        for run_on in RUN_ON_SHARES:
            covered, width, bias = coverage(evaluation.scored, size, run_on, args.draws)
            print(f"| {size} | {run_on:.0%} | {covered:.1%} | {width:.1%} | {bias:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
