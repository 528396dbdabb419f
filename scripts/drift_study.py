"""How often the drift notice fires on recorded episodes: as they are, and with their motion scaled.

python -m scripts.drift_study DATA [DATA ...]
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from vla_guard import calibrate, read_episodes
from vla_guard.episodes import Dataset, Episode
from vla_guard.evaluation.drift import DriftCheck, Finished, find_drift
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.splits import episode_splits, find_families
from vla_guard.guard import Guard

LOOKS = ("report", "logging run", "stopping run")


def noticed(guard: Guard, episodes: list[Episode], dataset: Dataset) -> dict[str, float]:
    """The false-alarm rate, and whether each of LOOKS gives the notice. Runs go task by task."""
    scored = ScoredEpisodes.by(guard, sorted(episodes, key=lambda episode: episode.key), dataset)
    left_alone = [Finished.of(guard, e, bool(alarmed)) for e, alarmed in zip(scored.episodes, scored.alarmed)]
    found = {"report": bool(find_drift(guard, left_alone))}
    for look, run in zip(LOOKS[1:], (left_alone, [seen._replace(success=None) for seen in left_alone])):
        check = DriftCheck(guard)
        found[look] = any(check.add(*seen) for seen in run) or bool(find_drift(guard, run))
    return {
        "false alarms": scored.alarmed[~scored.failed].mean(),
        "saved": scored.saved[scored.failed].mean(),
        **found,
    }


def scaled(episode: Episode, factor: float, dataset: Dataset) -> Episode:
    factors = np.ones(episode.dof)
    factors[dataset.action_space.motion_axes] = factor
    return replace(episode, actions=episode.actions * factors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--actions-alone", action="store_true")
    args = parser.parse_args()
    for path in args.data:
        dataset = read_episodes(path)
        dataset = dataset.without_signals() if args.actions_alone else dataset
        families = find_families(dataset.labelled(), dataset)
        totals: dict[float, Counter] = {factor: Counter() for factor in (1.0, 1.25)}
        for seed in range(args.splits):
            train, test = episode_splits(list(families), families, seed, count=2)[0]
            guard = calibrate(replace(dataset, episodes=train), seed=seed).guard
            for factor, total in totals.items():
                total.update(noticed(guard, [scaled(episode, factor, dataset) for episode in test], dataset))
        for factor, total in totals.items():
            shares = ", ".join(f"{name} {value / args.splits:.1%}" for name, value in total.items())
            print(f"{path}, motion times {factor}: {shares}", flush=True)


if __name__ == "__main__":
    main()
