"""Forward passes for an action, the prefill included, where greedy decoding takes 7. Each episode starts
with a drafter that knows nothing. Then the demo policy on a CPU, whose baseline is itself with no guesses."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from scripts.benchmark.timing import compare
from vla_guard import openvla, to_executed
from vla_guard.openvla.drafts import Drafter
from vla_guard.openvla.fast import CPU_DRAFT_SIZE, GPU_DRAFT_SIZE
from vla_guard.openvla.processor import prompt_for
from vla_guard.policies.tokens import ActionTokens
from vla_guard.sim import SensorRequest, open_simulator
from vla_guard.sim.suites import DEMO, checkpoint_location, find_suite

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
TOKENS = ActionTokens()
# An episode's actions, each as its token ids.
Tokens = list[list[int]]


def real_tokens(reference: Path) -> dict[str, list[Tokens]]:
    """The real episodes of each suite, as the tokens that decode to their recorded motions."""
    statistics = json.loads((reference / "openvla-golden/tiny-openvla/dataset_statistics.json").read_text())
    ids = np.arange(TOKENS.start, TOKENS.end)
    suites = {}
    for suite in SUITES:
        table = pq.read_table(reference / "episodes" / f"{suite}.parquet")
        values = TOKENS.decode(ids[:, None], statistics[suite]["action"])
        # The gripper's token comes last, and so is never guessed: any stand-in for it will do.
        columns = [
            ids[np.abs(table[f"action_{axis}"].to_numpy()[:, None] - values[:, axis]).argmin(axis=1)]
            for axis in range(values.shape[1])
        ]
        starts = np.flatnonzero(table["step"].to_numpy() == 0)
        suites[suite] = [episode.tolist() for episode in np.split(np.stack(columns, axis=1), starts[1:])]
    return suites


def count_passes(episodes: list[Tokens], draft_size: int) -> float:
    """The mean number of passes that `SpeculativeDecoder` takes when the model chooses these tokens."""
    passes = 0
    for episode in episodes:
        drafter = Drafter(TOKENS)
        for action in episode:
            known = 0
            while known < len(action):
                draft = drafter.draft(action[:known], len(action), draft_size)
                passes += 1
                node: int | None = known - 1
                while node is not None and known < len(action):
                    node = draft.child(node, action[known])
                    known += 1
            drafter.learn(action)
    return passes / sum(map(len, episodes))


def time_the_demo_policy(episodes: int = 10) -> None:
    suite, simulator = find_suite(DEMO), open_simulator(DEMO, SensorRequest())
    models = [openvla.load(checkpoint_location(DEMO), "cpu", speculate=guess) for guess in (True, False)]
    seconds, steps, equal = [0.0, 0.0], 0, 0
    for scene in suite.scenes(episodes=range(episodes)):
        instruction, seen = simulator.reset(scene)
        for _ in range(suite.step_limit):
            actions = {}
            # Whichever follows the simulator finds the processor's caches cold, so they take turns.
            for side in (steps % 2, 1 - steps % 2):
                started = time.process_time()
                actions[side] = models[side].predict_action(
                    **models[side].processor(prompt_for(instruction), seen.image)
                )
                seconds[side] += time.process_time() - started
            steps += 1
            equal += np.array_equal(actions[0], actions[1])
            seen = simulator.step(to_executed(actions[0]))
            if seen.success:
                break
    simulator.close()
    compare("an action of the demo policy", seconds[0] / steps, seconds[1] / steps)
    print(f"- the same action in {equal} of {steps} steps")


def run() -> None:
    reference = os.environ.get("VLA_GUARD_REFERENCE")
    if reference:
        for suite, episodes in real_tokens(Path(reference)).items():
            gpu, cpu = (count_passes(episodes, size) for size in (GPU_DRAFT_SIZE, CPU_DRAFT_SIZE))
            actions = sum(map(len, episodes))
            print(
                f"- {suite}, {actions} actions: {gpu:.2f} passes with a GPU's drafts, {cpu:.2f} with a CPU's"
            )
    else:
        print("- real episodes not counted: set VLA_GUARD_REFERENCE")
    time_the_demo_policy()
