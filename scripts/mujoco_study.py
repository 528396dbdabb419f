"""Compares LIBERO's pixels and physics on the installed MuJoCo with those on 3.3.2.

First record the baseline in an environment with MuJoCo 3.3.2, then measure in the one to be compared:

    python -m scripts.mujoco_study physics REFERENCE OUT
    python -m scripts.mujoco_study pixels REFERENCE OUT

REFERENCE holds the real episodes. Each result is saved in OUT as it comes, so the same command resumes.
The baseline needs Python 3.13 or older, so this script avoids later syntax.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from vla_guard import read_episodes
from vla_guard.core.actions import Array
from vla_guard.core.versions import installed
from vla_guard.episodes import Episode
from vla_guard.sim import SensorRequest, open_simulator
from vla_guard.sim.mujoco_adapter import BASELINE, SETTINGS, default_settings
from vla_guard.sim.suites import SUITES

# The first episodes of each recorded task, whatever their outcome: 110 in all.
EPISODES_PER_TASK = {"libero_spatial": 3, "libero_object": 6, "libero_goal": 6, "libero_10": 4}
# A recording ends at its first successful step, so a replay that is a little late repeats the last action.
EXTRA_STEPS = 10


def chosen_episodes(reference: Path, suite: str) -> Iterator[Episode]:
    """Episodes from distinct initial states, task by task."""
    episodes = read_episodes(reference / "episodes" / f"{suite}.parquet").episodes
    by_scene = {episode.scene: episode for episode in reversed(episodes) if episode.scene}
    taken = Counter[int]()
    for scene in sorted(by_scene):
        taken[scene.task_id] += 1
        if taken[scene.task_id] <= EPISODES_PER_TASK[suite]:
            yield by_scene[scene]


def object_positions(simulator: Any) -> Array:
    """Shape (objects, 3), in metres."""
    task = simulator.current
    return np.array([task.arm.locate(item) for item in task.env.objects_dict.values()])


def replay(simulator: Any, episode: Episode) -> dict[str, Any]:
    simulator.reset(episode.scene)
    settled, hand = object_positions(simulator), []
    for action in [*episode.actions, *[episode.actions[-1]] * EXTRA_STEPS]:
        observation = simulator.step(action)
        hand.append(observation.position)
        if observation.success:
            break
    return {"success": observation.success, "recorded": episode.success, "hand": hand, "settled": settled}


def measure_physics(reference: Path, folder: Path, adapter: list[str]) -> None:
    for suite in EPISODES_PER_TASK:
        with closing(open_simulator(suite, SensorRequest(image=False), adapter=adapter)) as simulator:
            for episode in chosen_episodes(reference, suite):
                assert episode.scene
                path = folder / f"{episode.scene.name}.npz"
                if not path.exists():
                    save(path, replay(simulator, episode))


def measure_pixels(baseline: Path, folder: Path, adapter: list[str]) -> None:
    """The policy's image of each task's first scene, with every joint where the baseline had it."""
    for suite in EPISODES_PER_TASK:
        with closing(open_simulator(suite, SensorRequest(), adapter=adapter)) as simulator:
            for scene in SUITES[suite].scenes(episodes=[0]):
                path = folder / f"{scene.name}.npz"
                if not path.exists():
                    simulator.reset(scene)
                    joints = None if folder == baseline else np.load(baseline / path.name)["joints"]
                    save(path, render(simulator, joints))


def render(simulator: Any, joints: Array | None) -> dict[str, Any]:
    from vla_guard.openvla.libero_images import prepare_libero_image
    from vla_guard.sim.libero import CAMERA, RESOLUTION

    task, settled = simulator.current, object_positions(simulator)
    if joints is not None:
        task.env.sim.data.qpos[:] = joints
    task.env.sim.forward()
    image = prepare_libero_image(task.arm.render(CAMERA, RESOLUTION))
    return {"joints": task.env.sim.data.qpos, "image": image, "settled": settled}


def save(path: Path, arrays: dict[str, Any]) -> None:
    """Whole or not at all, so that an interrupted study resumes cleanly."""
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        np.savez(file, **arrays)
    unfinished.replace(path)


def pairs(baseline: Path, folder: Path) -> dict[str, tuple[Any, Any]]:
    paths = sorted(folder.glob("*.npz"))
    return {path.stem: (dict(np.load(baseline / path.name)), dict(np.load(path))) for path in paths}


def largest_gap_mm(one: Array, other: Array) -> float:
    """The largest distance between matching rows of two (n, 3) arrays, as far as both go."""
    rows = min(len(one), len(other))
    return 1000 * float(np.linalg.norm(one[:rows] - other[:rows], axis=1).max())


def report_physics(results: dict[str, tuple[Any, Any]]) -> None:
    for suite in (*EPISODES_PER_TASK, ""):
        chosen = [pair for name, pair in results.items() if name.startswith(suite)]
        same = sum(old["success"] == new["success"] for old, new in chosen)
        as_recorded = sum(new["success"] == new["recorded"] for _, new in chosen)
        gap = np.median([largest_gap_mm(old["hand"], new["hand"]) for old, new in chosen])
        print(
            f"{suite or 'all':15} of {len(chosen):3} replays, {same:3} end as on {BASELINE} and "
            f"{as_recorded:3} as recorded. The hand strays by {gap:.2f} mm in the median episode."
        )


def report_pixels(results: dict[str, tuple[Any, Any]]) -> None:
    for name, (old, new) in results.items():
        difference = np.abs(old["image"].astype(float) - new["image"])
        print(
            f"{name:32} grey levels: mean {difference.mean():.3f}, largest {difference.max():3.0f}. "
            f"Objects settle up to {largest_gap_mm(old['settled'], new['settled']):.1f} mm away."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("physics", "pixels"))
    parser.add_argument("reference", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--adapter", nargs="*", choices=SETTINGS, default=list(default_settings()))
    args = parser.parse_args()

    baseline = args.out / args.study / BASELINE
    folder = baseline.with_name("+".join([str(installed("mujoco")), *sorted(args.adapter)]))
    if folder != baseline and not baseline.is_dir():
        parser.error(f"{baseline} is missing. First run the same command with MuJoCo {BASELINE}.")
    folder.mkdir(parents=True, exist_ok=True)
    if args.study == "physics":
        measure_physics(args.reference, folder, args.adapter)
        report_physics(pairs(baseline, folder))
    else:
        measure_pixels(baseline, folder, args.adapter)
        report_pixels(pairs(baseline, folder))


if __name__ == "__main__":
    main()
