"""What calibrating again on a guarded run gains, over random draws from unguarded episodes.

python -m scripts.improving_study DATA [DATA ...]

Each draw calibrates on 40 episodes, treats 300 as a guarded run with a fifth left to run on, calibrates
again on both, and measures the two guards on the rest.
"""

import argparse
from dataclasses import replace

import numpy as np

from vla_guard import Guard, calibrate, read_episodes
from vla_guard.episodes import Dataset, Episode
from vla_guard.evaluation.metrics import measure
from vla_guard.evaluation.scored import ScoredEpisodes

FIRST, GUARDED, RUN_ON = 40, 300, 0.2
MEASURES = ("steps_saved", "false_alarm_rate", "recall")


def finished_under(
    guard: Guard, episodes: list[Episode], dataset: Dataset, rng: np.random.Generator
) -> list[Episode]:
    """Those of `episodes` that a run under `guard` would not have stopped."""
    alarmed = ScoredEpisodes.by(guard, episodes, dataset).alarmed
    left_alone = rng.random(len(episodes)) < RUN_ON
    finished = np.flatnonzero(left_alone | ~alarmed)
    return [replace(episodes[index], left_alone=bool(left_alone[index])) for index in finished]


def one_draw(dataset: Dataset, seed: int) -> list[list[float]]:
    """MEASURES for the first guard and for the second."""
    rng = np.random.default_rng(seed)
    labelled = dataset.labelled()
    episodes = [labelled[index] for index in rng.permutation(len(labelled))]
    first, guarded, fresh = episodes[:FIRST], episodes[FIRST : FIRST + GUARDED], episodes[FIRST + GUARDED :]
    before = calibrate(replace(dataset, episodes=first)).guard
    both = first + finished_under(before, guarded, dataset, rng)
    after = calibrate(replace(dataset, episodes=both)).guard
    figures = [measure(ScoredEpisodes.by(guard, fresh, dataset)) for guard in (before, after)]
    return [[row["steps_saved"], row["false_alarm_rate"], row["recall"]] for row in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--draws", type=int, default=100)
    args = parser.parse_args()
    dataset = read_episodes(*args.data)
    # Shape (draws, guards, measures).
    draws = np.array([one_draw(dataset, seed) for seed in range(args.draws)])
    means, errors = draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(args.draws)
    for index, guard in enumerate(("first guard", "second guard")):
        figures = zip(MEASURES, means[index], errors[index])
        print(
            guard,
            *(f"{name} {mean:.1%} (standard error {error:.1%})" for name, mean, error in figures),
            sep=", ",
        )
    print(f"The second saved more in {(draws[:, 1, 0] > draws[:, 0, 0]).sum()} of {args.draws} draws.")


if __name__ == "__main__":
    main()
