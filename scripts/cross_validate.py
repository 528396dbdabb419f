"""Repeated cross-validation of `calibrate`'s defaults, scored through `Guard.update` alone.

python -m scripts.cross_validate DATA [--repeats 10]
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vla_guard import Guard, calibrate, read_episodes
from vla_guard.calibration.alarms import NO_ALARM, alarm_steps, mean_or_nan, share_saved
from vla_guard.core.errors import GuardWarning
from vla_guard.episodes import Dataset, Episode
from vla_guard.episodes.matching import rule_for
from vla_guard.episodes.record import failed, has_entropy

FOLDS = 5

# Episodes to calibrate on, and episodes to score.
Split = tuple[Dataset, list[Episode]]
Judge = Callable[[Guard, Episode], int]


class Figures(NamedTuple):
    steps_saved: float
    false_alarms: float
    recall: float

    @classmethod
    def of(cls, episodes: list[Episode], alarms: Iterable[int]) -> "Figures":
        steps, failures = np.array(list(alarms)), failed(episodes)
        saved = share_saved(steps, np.array([len(episode) for episode in episodes]))
        alarmed = steps != NO_ALARM
        return cls(*map(mean_or_nan, (saved[failures], alarmed[~failures], alarmed[failures])))

    def __str__(self) -> str:
        return f"{self.steps_saved:.1%} | {self.false_alarms:.1%} | {self.recall:.2f}"


def live_alarm(guard: Guard, episode: Episode) -> int:
    """The step at which `Guard.update` alarms, or NO_ALARM. A chunk is judged before its first action."""
    guard.reset(task=episode.task)
    stride = guard.chunk_steps or 1
    with warnings.catch_warnings():
        # Tasks are left out on purpose.
        warnings.simplefilter("ignore", GuardWarning)
        for step in range(len(episode)):
            chunk_start = step - step % stride
            entropy = None if episode.entropy is None else episode.entropy[step]
            signals: dict[str, Any] = {name: rows[chunk_start] for name, rows in episode.signals.items()}
            if guard.update(episode.actions[step], entropy, **signals).alarm:
                return chunk_start
    return NO_ALARM


def array_alarm(guard: Guard, episode: Episode) -> int:
    """The same from the scores' array form, for studies that judge very many episodes."""
    trajectory = episode.trajectory(guard.scored_space(episode.dof), guard.chunk_steps)
    rule = rule_for(guard, trajectory)
    return int(alarm_steps([rule.scorer.for_task(episode.key).score(trajectory)], rule.threshold)[0])


def actions_alone(judge: Judge) -> Judge:
    """`judge` in a control loop that passes no signals."""
    return lambda guard, episode: judge(guard, replace(episode, signals={}, entropy=None))


def splits_by_start(data: Dataset, seed: int, folds: int = FOLDS) -> Iterator[Split]:
    """Episodes of a task from one initial state are never on both sides."""
    episodes = data.labelled()
    starts = [(e.key, e.scene.init_state if e.scene else index) for index, e in enumerate(episodes)]
    distinct = sorted(set(starts))
    order = np.random.default_rng(seed).permutation(len(distinct))
    fold_of = {start: place % folds for start, place in zip(distinct, order)}
    for fold in range(folds):
        yield _split(data, episodes, [fold_of[start] == fold for start in starts])


def splits_by_task(data: Dataset) -> Iterator[Split]:
    """Each task is left out in turn."""
    episodes = data.labelled()
    for task in sorted({episode.key for episode in episodes}):
        yield _split(data, episodes, [episode.key == task for episode in episodes])


def cross_validate(
    splits: Iterable[Split], judges: Iterable[Judge] = (live_alarm,), **options: Any
) -> list[Figures]:
    """For each judge, the figures over all held-out episodes. `options` go to `calibrate`."""
    guards = [(calibrate(train, **options).guard, test) for train, test in splits]
    episodes = [episode for _, test in guards for episode in test]
    return [
        Figures.of(episodes, (judge(guard, e) for guard, test in guards for e in test)) for judge in judges
    ]


def repeated_splits(data: Dataset, repeats: int) -> list[Split]:
    return [split for seed in range(repeats) for split in splits_by_start(data, seed)]


def _split(data: Dataset, episodes: list[Episode], held_out: list[bool]) -> Split:
    train = [episode for episode, is_test in zip(episodes, held_out) if not is_test]
    return replace(data, episodes=train), [episode for episode, is_test in zip(episodes, held_out) if is_test]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    data = read_episodes(args.data)
    methods = [("default", data, "auto"), ("timer", data, "timer")]
    if has_entropy(data.labelled()):
        methods[1:1] = [("default, no entropy", data.without_entropy(), "auto"), ("paper's", data, "entropy")]
    print("| Tasks | Method | Steps saved | False alarms | Recall |")
    for name, subset, method in methods:
        print(
            f"| known | {name} | {cross_validate(repeated_splits(subset, args.repeats), method=method)[0]} |"
        )
        if len({episode.key for episode in data.episodes}) > 1:
            print(f"| left out | {name} | {cross_validate(splits_by_task(subset), method=method)[0]} |")


if __name__ == "__main__":
    main()
