"""LIBERO by OpenVLA's official protocol, with the stock simulator's states and pixels."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
import torch
from libero.libero.benchmark import get_benchmark
from libero.libero.envs.env_wrapper import ControlEnv
from robosuite.utils.errors import RandomizationError

from vla_guard.core.actions import OPEN, Array, hold_still
from vla_guard.episodes.record import Scene
from vla_guard.sim.arm import Arm
from vla_guard.sim.interface import Observation, SensorRequest
from vla_guard.sim.libero_layout import pick_and_place
from vla_guard.sim.libero_package import package_folder

CAMERA, RESOLUTION = "agentview", 256
SEED, SETTLING_STEPS = 0, 10
CHANGED_BY_RESET = ("body_pos", "body_quat", "site_rgba")


class LiberoSimulator:
    """The simulator for one LIBERO suite. The environment is rebuilt only when the task changes."""

    def __init__(self, suite: str, sensors: SensorRequest, adapter: Sequence[str] | None) -> None:
        with redirect_stdout(io.StringIO()):
            self._tasks = get_benchmark(suite)().tasks
        self._sensors, self._adapter = sensors, adapter
        self._loaded: dict[int, LiberoTask] = {}

    def reset(self, scene: Scene) -> tuple[str, Observation]:
        task = self._tasks[scene.task_id]
        # LIBERO draws from numpy's global generator, which the caller must get back as it was.
        callers_state = np.random.get_state()
        try:
            if scene.task_id not in self._loaded:
                self.close()
                self._loaded[scene.task_id] = LiberoTask(task, self._sensors, self._adapter)
            self.current = self._loaded[scene.task_id]
            return task.language, self.current.reset(scene.init_state, scene.scene_draw)
        finally:
            np.random.set_state(callers_state)

    def step(self, action: Array) -> Observation:
        return self.current.step(action)

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].arm.close()


class LiberoTask:
    """One task's environment, reset to exactly the official script's scenes.

    That script rebuilds the environment for each episode, and each rebuild draws the furniture's poses from
    one seeded random stream. Here the environment is kept, which is many times faster, and the stream is
    wound to the draw that the episode would have had.
    """

    def __init__(self, task: Any, sensors: SensorRequest, adapter: Sequence[str] | None) -> None:
        root = package_folder()
        # LIBERO's own pickles, from the installed package.
        self._init_states = torch.load(
            root / "init_files" / task.problem_folder / task.init_states_file, weights_only=False
        )
        self._wrapper = ControlEnv(
            str(root / "bddl_files" / task.problem_folder / task.bddl_file),
            use_camera_obs=False,
            has_offscreen_renderer=False,
            hard_reset=False,
            ignore_done=True,
        )
        self.env = env = self._wrapper.env
        self._sensors, self._rendering, self.frame = sensors, False, np.empty(0)
        self.arm = Arm(env, self._render, adapter)
        if sensors.image or sensors.view:
            self.arm.start_renderer()
        # Resets move the fixtures and toggle sites in the model itself, which a hard reset would rebuild.
        self._pristine = {name: getattr(env.sim.model._model, name).copy() for name in CHANGED_BY_RESET}
        self._initializers = list(env.object_property_initializers)
        # For each draw so far, the generator's state before it and the number of models loaded by then.
        self._draws = [(np.random.RandomState(SEED).get_state(), 1)]

    def reset(self, init_state: int, draw: int) -> Observation:
        self._rendering = False
        for earlier in range(len(self._draws) - 1, draw):
            self._draw(earlier)
        self._draw(draw)
        self._wrapper.set_init_state(self._init_states[init_state])
        for _ in range(SETTLING_STEPS - 1):
            self.arm.step(hold_still(OPEN))
        self._rendering = self._sensors.image or self._sensors.view
        return self.step(hold_still(OPEN))

    def step(self, action: Array) -> Observation:
        self.arm.step(action)
        return Observation(
            position=self.arm.position,
            gripper_width=self.arm.gripper_width,
            success=bool(self.env._check_success()),
            image=self._policy_image() if self._sensors.image else None,
            # Not mirrored as the policy's is, so that left and right are as a person at the camera sees them.
            view=self.frame[::-1] if self._sensors.view else None,
            layout=pick_and_place(self.arm) if self._sensors.layout else None,
        )

    def _policy_image(self) -> Array:
        # Imported late: it needs simplejpeg, which a replay can do without and Python 3.15 has no build of.
        from vla_guard.openvla.libero_images import prepare_libero_image

        return prepare_libero_image(self.frame)

    def _render(self) -> None:
        if self._rendering:
            self.frame = self.arm.render(CAMERA, RESOLUTION)

    def _draw(self, index: int) -> None:
        """Reset as the official script's reset number `index` would. The draws before it must be known."""
        state, loads = self._draws[index]
        np.random.set_state(state)
        while True:
            for name, values in self._pristine.items():
                getattr(self.env.sim.model._model, name)[:] = values
            # Each hard reset appends another set of these, and every one of them takes random numbers.
            loads += 1
            self.env.object_property_initializers = self._initializers * loads
            with suppress(RandomizationError):
                self.arm.reset()
                break
        if index == len(self._draws) - 1:
            self._draws.append((np.random.get_state(), loads))
