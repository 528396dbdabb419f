"""The default guard's figures in docs/results.md.

python -m scripts.guard_study REFERENCE DEMO_RUN suites ready bound curve chunks

Whenever a suite is scored, the starting weights are learnt again without it. DEMO_RUN is as for
scripts.ready_guards.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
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
from vla_guard.calibration.weights import Weights
from vla_guard.episodes import Dataset

DEMO, PI05, SECOND_SPATIAL = "demo", "pi0.5", "libero_spatial, second recording"
REPEATS, RANDOM_SPLITS = 10, 200
CURVE_SIZES, CURVE_DRAWS = (15, 30, 50, 100, 160), 30


class Study:
    """The data sets, and for each the weights that were learnt without it."""

    def __init__(self, reference: Path, demo_run: Path) -> None:
        self.data = read_suites(reference) | {
            SECOND_SPATIAL: read_episodes(reference / "openvla-libero-spatial.csv"),
            DEMO: read_episodes(demo_run),
            PI05: read_pi05(reference),
        }

    @cached_property
    def weights(self) -> dict[str, Weights]:
        lessons = {name: lessons_of(self.data[name]) for name in (*SUITES, DEMO)}
        same_suite = {SECOND_SPATIAL: "libero_spatial", PI05: "libero_10"}
        return {
            name: learn([source for other, source in lessons.items() if other != same_suite.get(name, name)])
            for name in self.data
        }

    def suites(self) -> None:
        """Known tasks, in folds by initial state, through `Guard.update`."""

        def figures(name: str) -> list[Figures]:
            splits = repeated_splits(self.data[name], REPEATS)
            ours = cross_validate(splits, (live_alarm, actions_alone(live_alarm)), weights=self.weights[name])
            return ours + cross_validate(splits, (array_alarm,), method="timer")

        _table(("position and width", "actions alone", "timer"), figures, (*SUITES, SECOND_SPATIAL))

    def ready(self) -> None:
        """Each task under a ready guard made from the suite's other tasks."""

        def figures(name: str) -> list[Figures]:
            splits = list(splits_by_task(self.data[name]))
            guards = [(ready_guard(train, self.weights[name]), test) for train, test in splits]
            episodes = [episode for _, test in guards for episode in test]
            ours = [
                Figures.of(episodes, (judge(guard, episode) for guard, test in guards for episode in test))
                for judge in (live_alarm, actions_alone(live_alarm))
            ]
            return ours + cross_validate(splits, (array_alarm,), method="timer")

        _table(("width", "actions alone", "timer"), figures, SUITES)

    def bound(self) -> None:
        """False alarms over random splits, as recorded and with two near-repeats of every episode."""
        print("| Episodes | All signals | Actions alone | All signals, with near-repeats |")
        for name, data in self.data.items():
            splits = [
                (train, [episode for episode in test if episode.success])
                for train, test in repeated_splits(data, RANDOM_SPLITS // FOLDS)
            ]
            judges, weights = (array_alarm, actions_alone(array_alarm)), self.weights[name]
            results = cross_validate(splits, judges, weights=weights)
            repeated = ((with_near_repeats(train), test) for train, test in splits)
            results += cross_validate(repeated, judges[:1], weights=weights)
            print(f"| {name} |", " | ".join(f"{each.false_alarms:.1%}" for each in results), "|", flush=True)

    def curve(self) -> None:
        """Steps saved against the number of episodes recorded."""
        print("| Episodes | Recorded | Steps saved | False alarms | Recall |")
        for name in (*SUITES, DEMO):
            for size in CURVE_SIZES:
                splits = list(_smaller_splits(self.data[name], size))
                if splits:
                    (figures,) = cross_validate(splits, (array_alarm,), weights=self.weights[name])
                    print(f"| {name} | {size} | {figures} |", flush=True)

    def chunks(self) -> None:
        """pi0.5 judged chunk by chunk: the figures, and each failure's alarm beside a timer's."""
        splits = repeated_splits(self.data[PI05], REPEATS)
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
            if sum(episode.success for episode in smaller.episodes) >= FEWEST_SUCCESSES:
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
    parser.add_argument("demo_run", type=Path)
    parser.add_argument("parts", nargs="+", choices=("suites", "ready", "bound", "curve", "chunks"))
    args = parser.parse_args()
    study = Study(args.reference, args.demo_run)
    for part in args.parts:
        getattr(study, part)()


if __name__ == "__main__":
    main()
