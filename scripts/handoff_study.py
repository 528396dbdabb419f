"""Recorded episodes replayed with the scripted operator, each under a guard calibrated on other episodes.

python -m scripts.handoff_study DATA

It needs the MuJoCo on which the episodes were recorded. Those that raise no alarm count as recorded.
"""

import argparse

from scripts.cross_validate import live_alarm, splits_by_start
from vla_guard import calibrate, read_episodes
from vla_guard.calibration.alarms import NO_ALARM
from vla_guard.episodes import Dataset, Episode
from vla_guard.evaluation.totals import run_totals
from vla_guard.rollout import Job, Plan, play


def with_handoff(data: Dataset, method: str, workers: int | None) -> list[Episode]:
    episodes = []
    for train, test in splits_by_start(data, seed=0):
        guard = calibrate(train, method=method).guard
        alarmed = [episode for episode in test if live_alarm(guard, episode) != NO_ALARM]
        episodes += [episode for episode in test if episode not in alarmed]
        plan = Plan(guard=guard, on_alarm="handoff", operator="scripted", workers=workers)
        jobs = [Job(episode.name, episode.scene, episode) for episode in alarmed if episode.scene]
        episodes += [result.episode for result in play(jobs, plan)]
    return episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    data = read_episodes(args.data)
    print("| | Success | Episodes with the operator | Steps with the operator | Outcomes |")
    print(f"| As recorded | {run_totals(data.labelled())['success_rate']:.1%} |")
    for method in ("auto", "timer"):
        totals = run_totals(with_handoff(data, method, args.workers))
        shares = (totals[key] for key in ("success_rate", "operator_episode_share", "operator_step_share"))
        print(f"| {method} |", *(f"{share:.1%} |" for share in shares), totals["outcomes"], "|", flush=True)


if __name__ == "__main__":
    main()
