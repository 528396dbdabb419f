"""Rebuilds what ships ready-made: the starting weights, and a guard for each LIBERO suite.

python -m scripts.ready_guards REFERENCE DEMO_RUN

DEMO_RUN is from `vla-guard run --suite demo --episodes 5000-5074`.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from scripts.real_episodes import read_suites
from scripts.starting_weights import learn, lessons_of
from vla_guard import Guard, calibrate, read_episodes
from vla_guard.calibration.weights import STARTING_WEIGHTS, Weights
from vla_guard.episodes import Dataset
from vla_guard.guard.file import READY_GUARDS

CREDIT = """\
# Fitted to episodes of the official OpenVLA checkpoint for {suite}, recorded by the authors of
# github.com/devashrinaik/OpenVla_testcases. It holds weights and thresholds, and none of their routes.
"""


def ready_guard(data: Dataset, weights: Weights) -> Guard:
    """The rules of `data`'s guard that hold for any task."""
    guard = calibrate(data, space="libero", weights=weights).guard
    assert guard.provenance is not None
    rules = [rule for rule in guard.rules if rule.tasks is None]
    provenance = replace(guard.provenance, method="evidence, any task")
    return Guard.from_rules(rules, space=guard.space, provenance=provenance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("demo_run", type=Path)
    args = parser.parse_args()
    suites, demo_run = read_suites(args.reference), read_episodes(args.demo_run)

    weights = learn([lessons_of(data) for data in (*suites.values(), demo_run)])
    STARTING_WEIGHTS.write_text(json.dumps(weights, indent=2) + "\n")
    READY_GUARDS.mkdir(exist_ok=True)
    for suite, data in suites.items():
        path = READY_GUARDS / f"{suite}.yaml"
        ready_guard(data, weights).save(path)
        path.write_text(CREDIT.format(suite=suite) + path.read_text())


if __name__ == "__main__":
    main()
