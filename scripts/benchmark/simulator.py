"""CPU time for two rendered libero_spatial episodes of 130 steps, resets and the image pipeline included.
The baseline is stock LIBERO as the official script runs it."""

import gc
import time

import numpy as np

from scripts.benchmark.timing import compare
from scripts.stock_libero import StockLibero
from vla_guard.core.errors import SetupError
from vla_guard.episodes import Scene
from vla_guard.openvla.libero_images import prepare_libero_image
from vla_guard.sim import open_simulator
from vla_guard.sim.interface import SensorRequest

SUITE, TASK = "libero_spatial", 7


def run() -> None:
    episodes = np.random.default_rng(0).uniform(-0.4, 0.4, (2, 130, 7)) - [0, 0, 0.15, 0, 0, 0, 0]
    try:
        simulator = open_simulator(SUITE, SensorRequest())
    except SetupError as error:
        print(f"- not run: {error}")
        return

    started, expected = time.process_time(), []
    stock = StockLibero(SUITE, TASK)
    for number, actions in enumerate(episodes):
        stock.reset(number)
        for observation in map(stock.step, actions):
            expected.append(
                (prepare_libero_image(observation["agentview_image"]), observation["robot0_eef_pos"])
            )
    baseline = time.process_time() - started
    stock.env.close()
    del stock
    gc.collect()

    started, found = time.process_time(), []
    for number, actions in enumerate(episodes):
        simulator.reset(Scene(SUITE, TASK, number, number))
        found += [(seen.image, seen.position) for seen in map(simulator.step, actions)]
    compare("two episodes", time.process_time() - started, baseline)
    simulator.close()
    same = all(np.array_equal(np.asarray(a), b) for pair in zip(found, expected) for a, b in zip(*pair))
    print(f"- identical pixels and gripper positions: {same}")
