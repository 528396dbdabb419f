"""What retrying gains on the demo policy, when every row has twice the step limit.

python -m scripts.retry_study OUT --calibration DEMO_RUN

DEMO_RUN is from `vla-guard run --suite demo --episodes 5000-5149`, and sets the timer. The same command
again resumes. Each episode is played once with no guard. One that raises no alarm is the same in every row.
The others are played again through the product's own loop, with the recorded actions up to the first alarm.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vla_guard import Guard, calibrate, read_episodes
from vla_guard.cli.options import numbers
from vla_guard.core.actions import Array
from vla_guard.core.presets import LIBERO
from vla_guard.core.step import Step, read_step
from vla_guard.episodes import Episode, Outcome
from vla_guard.episodes.record import Scene
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.rollout import Job, Plan
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.jobs import JobQueue
from vla_guard.rollout.loop import Loop
from vla_guard.rollout.mujoco_setup import current_setup
from vla_guard.rollout.policies import ModelPolicy
from vla_guard.rollout.workers import SimulatorSwitcher, Worker
from vla_guard.sim import open_simulator
from vla_guard.sim.interface import Observation, SensorRequest
from vla_guard.sim.suites import DEMO, DEMO_FOLDER, SUITES

# Apart from the seeds of training, of calibration, and of the design of retry (7000-7063).
SEEDS = "20000-20149"
LIMIT = SUITES[DEMO].step_limit
# Simulators in this process. The model costs a fifth as much for each image in a batch of this size.
BATCH = 12

Row = dict[str, Episode]


class LazyCamera(SimulatorSwitcher):
    """Gives each observation a function in place of its image, as many steps need none."""

    _simulator: Any = None

    def reset(self, scene: Scene) -> tuple[str, Observation]:
        self._simulator = self._simulator or open_simulator(DEMO, SensorRequest(image=True))
        self._simulator.sensors = SensorRequest(image=False, layout=True)
        task, observation = self._simulator.reset(scene)
        return task, observation._replace(image=self._simulator.wrist_image)

    def step(self, action: Array) -> Observation:
        return self._simulator.step(action)._replace(image=self._simulator.wrist_image)

    def close(self) -> None:
        if self._simulator:
            self._simulator.close()
        self._simulator = None


class Continuation(ModelPolicy):
    """Proposes what the model proposed in an earlier row, for as long as the episode is the same."""

    def __init__(self, plan: Plan, earlier: Row) -> None:
        super().__init__(plan, DEMO)
        self._earlier = earlier

    def propose(self, attempts: list[Attempt]) -> list[Step | None]:
        known = {attempt: self._recorded(attempt) for attempt in attempts}
        unknown = [attempt for attempt, step in known.items() if step is None]
        for attempt in unknown:
            render: Any = attempt.observation.image
            attempt.observation = attempt.observation._replace(image=render())
        if unknown:
            known |= zip(unknown, super().propose(unknown))
        return list(known.values())

    def _recorded(self, attempt: Attempt) -> Step | None:
        episode, step = self._earlier.get(str(attempt.job.name)), len(attempt)
        if episode is None or episode.entropy is None or step >= len(episode):
            return None
        is_same = np.array_equal(episode.signals["position"][step], attempt.observation.position)
        if not is_same or np.isnan(episode.entropy[step]).any():
            return None
        proposed = episode.actions if episode.proposed is None else episode.proposed
        return read_step(proposed[step], episode.entropy[step])


def play_row(folder: Path, plan: Plan, jobs: list[Job], earlier: Row) -> Row:
    """`earlier`, with the episodes of `jobs` played under `plan`. Those that `folder` has are not played."""
    settings = {"suite": DEMO, "on_alarm": plan.on_alarm, **current_setup(plan.adapter)._asdict()}
    with RunFolder(folder, settings, space=LIBERO) as run:
        done = run.finished()
        waiting = [job for job in jobs if str(job.name) not in done]
        if waiting:
            loop = Loop(plan, Continuation(plan, earlier), JobQueue(waiting).take, BATCH)
            workers = [Worker(LazyCamera(plan.sensors, None)) for _ in range(BATCH)]
            for result in loop.play(workers):
                if result.episode.error:
                    raise RuntimeError(result.episode.error)
                run.write(result.episode, result.model)
                done[str(result.episode.name)] = result.episode
    return earlier | {str(job.name): done[str(job.name)] for job in jobs}


def raises_alarm(guard: Guard, episode: Episode) -> bool:
    assert episode.entropy is not None
    guard.reset(episode.task)
    for step, (action, entropy) in enumerate(zip(episode.actions, episode.entropy)):
        guard.observe(**{name: rows[step] for name, rows in episode.signals.items()})
        if guard.update(action, entropy).alarm:
            return True
    return False


def print_table(rows: dict[str, Row], budget: int) -> None:
    """Each row against the first, as if every episode had ended after `budget` steps."""
    succeeded = {
        label: {name for name, episode in row.items() if episode.success and len(episode) <= budget}
        for label, row in rows.items()
    }
    unguarded, successes = next(iter(rows.values())), next(iter(succeeded.values()))
    failures = unguarded.keys() - successes
    print(f"\n| Within {budget} steps | Success | Rescued | Lost | Operator's calls | Steps |")
    for label, row in rows.items():
        rescued, lost = len(succeeded[label] & failures), len(successes - succeeded[label])
        calls = sum(_operator_steers(episode)[:budget].any() for episode in row.values())
        steps = np.mean([min(len(episode), budget) for episode in row.values()])
        print(
            f"| {label} | {len(succeeded[label]) / len(row):.1%} "
            f"| {rescued} of {len(failures)} ({rescued / len(failures):.0%}) "
            f"| {lost} of {len(successes)} ({lost / len(successes):.1%}) | {calls} | {steps:.0f} |"
        )


def _operator_steers(episode: Episode) -> Array:
    """For each step, whether the scripted operator chose the action."""
    if episode.intervention is None or episode.waiting is None:
        return np.zeros(len(episode), bool)
    steers = episode.intervention & ~episode.waiting
    return steers if episode.retrying is None else steers & ~episode.retrying


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--calibration", type=Path, help="without it, the timer's row is left out")
    parser.add_argument("--seeds", type=numbers, default=SEEDS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    jobs = [Job(scene.name, scene) for scene in SUITES[DEMO].scenes(None, args.seeds)]
    plan = Plan(checkpoint=DEMO, max_steps=2 * LIMIT)
    unguarded = play_row(args.out / "unguarded", plan, jobs, {})
    rows = {"No guard": unguarded}

    def alarming(guard: Guard) -> list[Job]:
        return [job for job in jobs if raises_alarm(guard, unguarded[str(job.name)])]

    guard = Guard.load(DEMO_FOLDER / "guard.yaml")
    alarmed = alarming(guard)
    retry = replace(plan, guard=guard, on_alarm="retry")
    rows["Guard, retry"] = retried = play_row(args.out / "retry", retry, alarmed, unguarded)

    handoff = replace(retry, on_alarm="handoff", operator="scripted")
    both = replace(handoff, retries=retry.most_retries)
    stopped = [job for job in alarmed if retried[str(job.name)].outcome is Outcome.STOPPED]
    rows["Guard, retry, operator"] = play_row(args.out / "retry-operator", both, stopped, retried)
    if args.calibration:
        timer = calibrate(read_episodes(args.calibration), method="timer").guard
        timed = replace(retry, guard=timer)
        rows["Timer, retry"] = play_row(args.out / "timer-retry", timed, alarming(timer), unguarded)
    rows["Guard, operator"] = play_row(args.out / "operator", handoff, alarmed, unguarded)

    print(f"{len(jobs)} episodes on {current_setup(plan.adapter)}.")
    for budget in (2 * LIMIT, LIMIT):
        print_table(rows, budget)


if __name__ == "__main__":
    main()
