"""LIBERO as OpenVLA's official script runs it: the benchmark's baseline, and the tests' reference."""

import io
from contextlib import redirect_stdout
from typing import Any

import torch

from vla_guard.core.actions import OPEN, Array, hold_still
from vla_guard.sim.graphics import import_robosuite, start_display
from vla_guard.sim.libero_package import import_libero, package_folder


class StockLibero:
    """Two cameras and hard resets, seeded once. Episodes must be played in order, from 0."""

    def __init__(self, suite: str, task_id: int) -> None:
        import_robosuite()
        start_display(gpu=None)
        import_libero(suite=suite)
        from libero.libero.benchmark import get_benchmark
        from libero.libero.envs import OffScreenRenderEnv

        with redirect_stdout(io.StringIO()):
            task = get_benchmark(suite)().get_task(task_id)
        root = package_folder()
        self._states = torch.load(
            root / "init_files" / task.problem_folder / task.init_states_file, weights_only=False
        )
        self.env = OffScreenRenderEnv(
            bddl_file_name=str(root / "bddl_files" / task.problem_folder / task.bddl_file),
            camera_heights=256,
            camera_widths=256,
        )
        self.env.seed(0)

    def reset(self, episode: int) -> dict[str, Any]:
        self.env.reset()
        self.env.set_init_state(self._states[episode])
        for _ in range(10):
            observation = self.step(hold_still(OPEN))
        return observation

    def step(self, action: Array) -> dict[str, Any]:
        return self.env.step(action.tolist())[0]
