"""Recorded episodes replayed with the scripted operator, each under a guard calibrated on other episodes.

python -m scripts.handoff_study DATA
"""

import argparse
from dataclasses import replace

from sklearn.model_selection import StratifiedKFold

from vla_guard import calibrate, read_episodes
from vla_guard.cli.playing import summarise
from vla_guard.episodes.record import Episode, failed
from vla_guard.rollout import Job, Plan, play


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    data = read_episodes(args.data)
    episodes = data.labelled()
    labels = failed(episodes)
    print(f"As recorded, the task was done in {1 - labels.mean():.1%}.")
    for method in ("auto", "timer"):
        replayed: list[Episode] = []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels):
            guard = calibrate(replace(data, episodes=[episodes[i] for i in train]), method=method).guard
            plan = Plan(guard=guard, on_alarm="handoff", operator="scripted", workers=args.workers)
            jobs = [Job(e.name, e.scene, e) for e in (episodes[i] for i in test) if e.scene]
            replayed += [result.episode for result in play(jobs, plan)]
        print(f"With --method {method}:", flush=True)
        summarise(replayed, as_json=False)


if __name__ == "__main__":
    main()
