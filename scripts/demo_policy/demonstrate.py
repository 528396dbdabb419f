"""Scripted demonstrations in the demo's scene."""

from pathlib import Path

import numpy as np

from vla_guard.core.actions import CLOSED, OPEN, Array, hold_still
from vla_guard.core.layout import Layout
from vla_guard.episodes.record import Scene
from vla_guard.sim.graphics import import_robosuite
from vla_guard.sim.interface import SensorRequest

# Narrower than the scene's own spread, so the policy meets placements that it has not seen.
TRAINING_SPREAD = 0.05
# Far above the seeds that anybody runs.
FIRST_SEED = 1_000_000
TOP_SPEED = 0.6


def demonstrate(layout: Layout) -> Array:
    """The expert's action, shape (7,). It is smooth and has no memory, so one image suffices to learn it."""
    offset = (layout.destination - layout.item) if layout.holding else (layout.item - layout.hand)
    distance = np.hypot(*offset[:2])
    # Come down a funnel: the further off to the side, the higher to be.
    height = np.clip(2.5 * (distance - (0.02 if layout.holding else 0.008)), 0, 0.1)
    climb = offset[2] + height
    sideways = offset[:2] * np.clip(1.3 - climb / 0.06, 0.15, 1)
    if layout.holding:
        grip = OPEN if distance < 0.025 and offset[2] > -0.015 else CLOSED
    else:
        in_reach = distance < 0.014 and offset[2] > -0.012
        grip = CLOSED if in_reach and layout.finger_gap > 0.03 else OPEN
    action = hold_still(grip)
    action[:3] = np.clip(14 * np.append(sideways, climb), -TOP_SPEED, TOP_SPEED)
    return action


def record_shard(shard: int, frames: int, path: Path) -> None:
    """Save `frames` steps. The arm is pushed about as it goes, so the labels also show how to recover."""
    import_robosuite()
    from vla_guard.sim.blocks import INSTRUCTIONS, BlocksSimulator

    simulator = BlocksSimulator(SensorRequest(image=True, layout=True), TRAINING_SPREAD)
    rng = np.random.default_rng(shard)
    rows: list[tuple[Array | None, int, Array, Array]] = []
    while len(rows) < frames:
        task, seed = int(rng.integers(len(INSTRUCTIONS))), FIRST_SEED * (shard + 1) + len(rows)
        _, observation = simulator.reset(Scene("demo", task, seed, 0))
        push, strength = np.zeros(3), rng.uniform(0, 0.16)
        for _ in range(120):
            layout = observation.layout
            assert layout is not None
            action = demonstrate(layout)
            offsets = np.concatenate([layout.item - layout.hand, layout.destination - layout.hand])
            rows.append((observation.image, task, action.copy(), np.append(offsets, layout.holding / 10)))
            push = 0.8 * push + rng.normal(0, strength, 3)
            action[:3] += push
            observation = simulator.step(action)
            if observation.success:
                break
    simulator.close()
    images, tasks, actions, poses = map(np.stack, zip(*rows))
    unfinished = path.with_suffix(".part.npz")
    np.savez(unfinished, images=images, tasks=tasks, actions=actions, poses=poses)
    unfinished.rename(path)
