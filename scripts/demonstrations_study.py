"""What 30 slow demonstrations add to 20 rollouts of the demo policy.

python -m scripts.demonstrations_study ROLLOUTS FRESH

Both are unguarded runs of the demo, from different seeds. Each draw calibrates on 20 of the first and is
scored on all of the second. The demonstrations are scripted, and played in the simulator at a lower speed.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scripts.cross_validate import array_alarm, cross_validate
from scripts.demo_policy.demonstrate import FIRST_SEED, demonstrate
from vla_guard import read_episodes
from vla_guard.calibration.fitting import FEWEST_SUCCESSES
from vla_guard.core.actions import Array
from vla_guard.episodes import Dataset, Episode, Outcome, Scene
from vla_guard.sim.graphics import import_robosuite
from vla_guard.sim.interface import SensorRequest

DEMONSTRATIONS, ROLLOUTS, DRAWS = 30, 20, 40
SLOWDOWNS = (1.0, 1.5, 2.0)
MOST_STEPS = 400


def record_demonstrations(slowdown: float) -> Dataset:
    import_robosuite()
    from vla_guard.sim.blocks import INSTRUCTIONS, BlocksSimulator

    simulator = BlocksSimulator(SensorRequest(image=False, layout=True))
    episodes = []
    for index in range(DEMONSTRATIONS):
        task, seen = simulator.reset(Scene("demo", index % len(INSTRUCTIONS), FIRST_SEED + index, 0))
        rows: list[tuple[Array, Array, list[float]]] = []
        while not seen.success and len(rows) < MOST_STEPS:
            assert seen.layout is not None
            action = demonstrate(seen.layout)
            action[:3] /= slowdown
            rows.append((action, seen.position, [seen.layout.finger_gap]))
            seen = simulator.step(action)
        actions, positions, widths = map(np.array, zip(*rows))
        outcome = Outcome.SUCCESS if seen.success else Outcome.FAILURE
        signals = {"position": positions, "gripper_width": widths}
        episodes.append(Episode(index, task, outcome, seen.success, actions, signals=signals))
    simulator.close()
    return Dataset(episodes)


def draws(data: Dataset) -> Iterator[Dataset]:
    for seed in range(DRAWS):
        chosen = np.random.default_rng(seed).choice(len(data.episodes), ROLLOUTS, replace=False)
        episodes = [data.episodes[index] for index in chosen]
        if sum(bool(episode.success) for episode in episodes) >= FEWEST_SUCCESSES:
            yield replace(data, episodes=episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rollouts")
    parser.add_argument("fresh")
    args = parser.parse_args()
    fresh = read_episodes(args.fresh).labelled()
    splits = [(rollouts, fresh) for rollouts in draws(read_episodes(args.rollouts))]
    bounds = [1 / (sum(bool(episode.success) for episode in rollouts.episodes) + 1) for rollouts, _ in splits]
    print(f"The successes among {ROLLOUTS} rollouts bound false alarms at {np.mean(bounds):.1%} on average.")
    print("| Demonstrations | Steps saved | False alarms | Recall |")
    print(f"| none | {cross_validate(splits, (array_alarm,))[0]} |", flush=True)
    for slowdown in SLOWDOWNS:
        (figures,) = cross_validate(splits, (array_alarm,), demonstrations=record_demonstrations(slowdown))
        print(f"| slowed {slowdown:g} times | {figures} |", flush=True)


if __name__ == "__main__":
    main()
