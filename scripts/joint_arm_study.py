"""How soon the guard catches the simulated arm's faults, and whether it knows when the task is over.

python -m scripts.joint_arm_study [--successes 40] [--draws 10]

Each draw calibrates on successes alone, and judges fresh episodes through `Guard.update`.
"""

import argparse
from collections import defaultdict

import numpy as np

from scripts.joint_arm import Fault, JointArm
from vla_guard import Guard, calibrate
from vla_guard.core.verdict import Verdict
from vla_guard.episodes import Episode

ARMS = {
    "30 Hz, degrees, jaw shut at rest": JointArm(),
    "15 Hz, radians, jaw reversed and open at rest": JointArm(15, np.pi / 180, (0.0, 0.04), rests_shut=False),
    "30 Hz, one success in ten grasps twice": JointArm(regrasps=0.1),
}
FAULTS: tuple[Fault, ...] = ("miss", "drop", "jam")
# Of each kind, in each draw.
EPISODES = 20
REST_SECONDS = 30


def play(guard: Guard, episode: Episode) -> list[Verdict]:
    """The verdict at every step, with no stop at an alarm."""
    guard.reset(episode.task)
    return [
        guard.update(action, joints=joints)
        for action, joints in zip(episode.actions, episode.signals["joints"])
    ]


def measure(arm: JointArm, successes: int, draws: int, episodes: int = EPISODES) -> dict[str, float]:
    """Each figure as a share of the episodes that it is about."""
    results = defaultdict(list)
    for draw in range(draws):
        guard = calibrate(arm.successes(successes, seed=draw + 1)).guard
        for seed in range(10**6 + draw * episodes, 10**6 + (draw + 1) * episodes):
            for fault in FAULTS:
                episode, shows_at = arm.attempt(seed, fault)
                assert shows_at is not None
                alarms = [verdict.step for verdict in play(guard, episode) if verdict.alarm]
                results[f"{fault} within 1 s"].append(bool(alarms) and alarms[0] <= shows_at + arm.rate)
            rested = play(guard, arm.attempt(seed, rest=REST_SECONDS).episode)
            results["false alarms"].append(rested[-1 - REST_SECONDS * arm.rate].alarm)
            results["after 30 s of rest"].append(rested[-1].alarm)
            results["finished"].append(rested[-1].finished)
            frozen = play(guard, arm.attempt(seed, "freeze", rest=10).episode)
            results["frozen: alarmed"].append(frozen[-1].alarm)
            results["frozen: finished"].append(any(verdict.finished for verdict in frozen))
    return {name: float(np.mean(values)) for name, values in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--successes", type=int, default=40)
    parser.add_argument("--draws", type=int, default=10)
    args = parser.parse_args()
    for name, arm in ARMS.items():
        figures = measure(arm, args.successes, args.draws)
        print(f"{name}:", ", ".join(f"{key} {share:.1%}" for key, share in figures.items()), flush=True)


if __name__ == "__main__":
    main()
