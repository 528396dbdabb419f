"""Repeated cross-validation of `calibrate`'s defaults, scored through `Guard.update` alone.

python -m scripts.cross_validate DATA [--repeats 10]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, RepeatedStratifiedKFold

from vla_guard import Guard, calibrate, read_episodes
from vla_guard.core.actions import Array
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, failed, has_entropy
from vla_guard.evaluation.metrics import ScoredEpisodes, measure

FOLDS = 5


def stream(guard: Guard, episode: Episode) -> tuple[Array, float]:
    guard.reset(task=episode.task)
    entropy = episode.entropy if episode.entropy is not None else [None] * len(episode)
    scores = [
        guard.update(action=action, entropy=nats).score for action, nats in zip(episode.actions, entropy)
    ]
    return np.array(scores), guard.verdict.threshold


def methods(data: Dataset) -> Iterator[tuple[str, Dataset, dict[str, Any]]]:
    yield "default", data, {}
    if has_entropy(data.episodes):
        yield "default, no entropy", data.without_entropy(), {}
        yield "paper's score", data, {"method": "entropy"}
    yield "timer", data, {"method": "timer"}


def cross_validate(
    data: Dataset, splits: list[tuple[Array, Array]], options: dict[str, Any]
) -> dict[str, float]:
    """The measures of one pass in which every episode is held out once."""
    held_out, traces, thresholds = [], [], []
    for train, test in splits:
        guard = calibrate(replace(data, episodes=[data.episodes[index] for index in train]), **options).guard
        for episode in (data.episodes[index] for index in test):
            trace, threshold = stream(guard, episode)
            held_out.append(episode)
            traces.append(trace)
            thresholds.append(threshold)
    return measure(ScoredEpisodes(held_out, traces, np.array(thresholds)), intervals=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    data = read_episodes(args.data)
    data.episodes = data.labelled()
    labels, tasks = failed(data.episodes), [episode.key for episode in data.episodes]
    folds = list(
        RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=args.repeats, random_state=0).split(labels, labels)
    )
    protocols = {
        "known tasks": [folds[start : start + FOLDS] for start in range(0, len(folds), FOLDS)],
        "left-out tasks": [list(LeaveOneGroupOut().split(labels, groups=tasks))],
    }
    shown = ("false_alarm_rate", "recall", "steps_saved", "auroc_truncated", "auroc_truncated_pooled")
    print("| Tasks | Method |", " | ".join(shown), "|")
    for protocol, passes in protocols.items():
        for name, subset, options in methods(data):
            figures = defaultdict(list)
            for splits in passes:
                for key, value in cross_validate(subset, splits, options).items():
                    figures[key].append(value)
            print(
                f"| {protocol} | {name} |", " | ".join(f"{np.mean(figures[key]):.3f}" for key in shown), "|"
            )


if __name__ == "__main__":
    main()
