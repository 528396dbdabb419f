"""The default guard's figures in docs/results.md.

python -m scripts.guard_study REFERENCE suites ready mixed near_repeats curve chunks

Whenever a suite is scored, the starting weights are learnt again from the other three alone.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from scripts.cross_validate import (
    FOLDS,
    Figures,
    Split,
    actions_alone,
    array_alarm,
    cross_validate,
    live_alarm,
    repeated_splits,
    splits_by_start,
    splits_by_task,
)
from scripts.ready_guards import ready_guard
from scripts.real_episodes import SUITES, read_pi05, read_suites, with_near_repeats
from scripts.starting_weights import learn, lessons_of
from vla_guard import calibrate, read_episodes
from vla_guard.calibration.fitting import FEWEST_SUCCESSES
from vla_guard.episodes import Dataset

PI05, SECOND_SPATIAL = "pi0.5", "libero_spatial, second recording"
# Each repeat is FOLDS splits.
REPEATS, FEW_REPEATS = 40, 4
CURVE_SIZES, CURVE_DRAWS = (15, 30, 50, 100, 160), 30
JUDGES = (array_alarm, actions_alone(array_alarm))


class Study:
    """The data sets, and for each the weights that were learnt without it."""

    def __init__(self, reference: Path) -> None:
        self.data = read_suites(reference) | {
            SECOND_SPATIAL: read_episodes(reference / "openvla-libero-spatial.csv"),
            PI05: read_pi05(reference),
        }
        lessons = {name: lessons_of(self.data[name]) for name in SUITES}
        same_suite = {SECOND_SPATIAL: "libero_spatial", PI05: "libero_10"}
        self.weights = {
            name: learn([source for other, source in lessons.items() if other != same_suite.get(name, name)])
            for name in self.data
        }

    def suites(self) -> None:
        """Known tasks, over 200 splits by initial state."""

        def figures(name: str) -> list[Figures]:
            splits = repeated_splits(self.data[name], REPEATS)
            timer = cross_validate(splits[: FEW_REPEATS * FOLDS], (array_alarm,), method="timer")
            return cross_validate(splits, JUDGES, weights=self.weights[name]) + timer

        _table(("position and width", "actions alone", "timer"), figures, (*SUITES, SECOND_SPATIAL))

    def ready(self) -> None:
        """Each task under a ready guard made from the suite's other tasks."""

        def figures(name: str) -> list[Figures]:
            splits = list(splits_by_task(self.data[name]))
            guards = [(ready_guard(train, self.weights[name]), test) for train, test in splits]
            episodes = [episode for _, test in guards for episode in test]
            ours = [
                Figures.of(episodes, (judge(guard, episode) for guard, test in guards for episode in test))
                for judge in JUDGES
            ]
            return ours + cross_validate(splits, (array_alarm,), method="timer")

        _table(("width", "actions alone", "timer"), figures, SUITES)

    def mixed(self) -> None:
        """Spatial and LIBERO-10 under one guard, which is not told their suites, and each under its own."""
        names = ("libero_spatial", "libero_10")
        own = [repeated_splits(self.data[name], FEW_REPEATS) for name in names]
        together = [
            Dataset([replace(episode, suite=None) for train, _ in pair for episode in train.episodes])
            for pair in zip(*own)
        ]
        guards = [calibrate(train).guard for train in together]
        print("| Suite | Together: saved | false alarms | recall | Alone: saved | false alarms | recall |")
        for name, splits in zip(names, own):
            judged = [(guard, episode) for guard, (_, test) in zip(guards, splits) for episode in test]
            figures = Figures.of([episode for _, episode in judged], (array_alarm(*pair) for pair in judged))
            print(f"| {name} | {figures} | {cross_validate(splits, (array_alarm,))[0]} |", flush=True)

    def near_repeats(self) -> None:
        """As `suites`, with two near-repeats of every episode that is calibrated on."""

        def figures(name: str) -> list[Figures]:
            splits = repeated_splits(self.data[name], REPEATS)
            repeated = ((with_near_repeats(train), test) for train, test in splits)
            return cross_validate(repeated, (array_alarm,), weights=self.weights[name])

        _table(("position and width",), figures, SUITES)

    def curve(self) -> None:
        """Steps saved against the number of episodes recorded."""
        print("| Episodes | Recorded | Steps saved | False alarms | Recall |")
        for name in SUITES:
            for size in CURVE_SIZES:
                splits = list(_smaller_splits(self.data[name], size))
                if splits:
                    (figures,) = cross_validate(splits, (array_alarm,), weights=self.weights[name])
                    print(f"| {name} | {size} | {figures} |", flush=True)

    def chunks(self) -> None:
        """pi0.5 judged chunk by chunk: the figures, and each failure's alarm beside a timer's."""
        splits = repeated_splits(self.data[PI05], FEW_REPEATS)
        for method in ("auto", "timer"):
            print(f"{method}: {cross_validate(splits, method=method, weights=self.weights[PI05])[0]}")
            for train, test in splits[:FOLDS]:
                guard = calibrate(train, method=method, weights=self.weights[PI05]).guard
                for episode in (episode for episode in test if not episode.success):
                    print(f"  {episode.name}: step {live_alarm(guard, episode)} of {len(episode)}")


def _smaller_splits(data: Dataset, size: int) -> Iterator[Split]:
    """Splits that calibrate on `size` episodes, where those hold enough successes for any guard."""
    for seed in range(CURVE_DRAWS // FOLDS):
        for train, test in splits_by_start(data, seed):
            if len(train.episodes) < 0.9 * size:
                return
            kept = np.random.default_rng(seed).permutation(len(train.episodes))[:size]
            smaller = replace(train, episodes=[train.episodes[index] for index in kept])
            if sum(bool(episode.success) for episode in smaller.episodes) >= FEWEST_SUCCESSES:
                yield smaller, test


def _table(columns: tuple[str, ...], figures: Callable[[str], list[Figures]], names: tuple[str, ...]) -> None:
    print("| Suite |", " | ".join(f"{column}: saved | false alarms | recall" for column in columns), "|")
    rows = {}
    for name in names:
        rows[name] = figures(name)
        print(f"| {name} |", " | ".join(map(str, rows[name])), "|", flush=True)
    means = np.mean([rows[suite] for suite in SUITES], axis=0)
    print("| Mean of the four |", " | ".join(str(Figures(*mean)) for mean in means), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument(
        "parts", nargs="+", choices=("suites", "ready", "mixed", "near_repeats", "curve", "chunks")
    )
    args = parser.parse_args()
    study = Study(args.reference)
    for part in args.parts:
        getattr(study, part)()


if __name__ == "__main__":
    main()
