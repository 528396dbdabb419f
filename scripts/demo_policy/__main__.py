"""Rebuild the demo's policy and its guard from fixed seeds: python -m scripts.demo_policy

An interrupted run goes on from what it finds in --work.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from scripts.demo_policy.demonstrate import record_shard
from vla_guard.sim.graphics import import_robosuite

DEMO = Path(__file__).parents[2] / "vla_guard" / "demo"
SHARDS, FRAMES_PER_SHARD, TRAINING_STEPS = 2, 40_000, 5000
# Apart from the seeds that the demo plays and the docs measure on.
CALIBRATION_SEEDS = "5000-5149"


def record(work: Path) -> list[Path]:
    """Record the files of demonstrations that `work` lacks, and return the paths of all."""
    shards = [work / f"shard{index}.npz" for index in range(SHARDS)]
    with ProcessPoolExecutor(SHARDS, get_context("spawn")) as pool:
        missing = [(index, path) for index, path in enumerate(shards) if not path.exists()]
        for job in [pool.submit(record_shard, index, FRAMES_PER_SHARD, path) for index, path in missing]:
            job.result()
    return shards


def fit(shards: list[Path], work: Path) -> None:
    """Train the policy, and save it in the package."""
    import_robosuite()
    from scripts.demo_policy.train import save, train
    from vla_guard.sim.blocks import INSTRUCTIONS

    save(train(shards, INSTRUCTIONS, TRAINING_STEPS, work / "training.pt"), DEMO / "policy")


def calibrate(work: Path) -> None:
    """Play the new policy, and save a guard calibrated on those episodes in the package."""
    command, run = [sys.executable, "-m", "vla_guard"], work / "calibration"
    subprocess.run(
        [*command, "run", "--suite", "demo", "--episodes", CALIBRATION_SEEDS, "--out", run], check=True
    )
    subprocess.run([*command, "calibrate", run, "--out", DEMO / "guard.yaml"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".cache/demo_policy"))
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    fit(record(work), work)
    calibrate(work)
