"""A robosuite arm, stepped and rendered as stock robosuite would, bit for bit, with less work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
from robosuite.utils.binding_utils import MjRenderContextOffscreen
from robosuite.utils.observables import Observable, sensor

from vla_guard.core.actions import Array
from vla_guard.core.errors import SetupError
from vla_guard.core.layout import Grasp, Layout
from vla_guard.sim.graphics import INSTALL_COMMAND
from vla_guard.sim.mujoco_adapter import adapt_model


class Arm:
    """Drives `env`, which must have been built with no renderer and with `hard_reset=False`.

    robosuite samples its sensors before a step's last substep, so `on_sample` is called there, and
    only a frame rendered at that moment equals the stock observation. `adapter` names the settings of
    `mujoco_adapter` to apply, and defaults to those for the installed MuJoCo.
    """

    def __init__(self, env: Any, on_sample: Callable[[], None], adapter: Sequence[str] | None) -> None:
        adapt_model(env.sim.model._model, adapter)
        self.env = env
        self.position: Array = np.zeros(3)
        self.gripper_width = 0.0
        self._context: Any = None

        @sensor(modality="robot")
        def sample(cache: dict[str, Any]) -> Array:
            self.position = np.array(env.sim.data.site_xpos[env.robots[0].eef_site_id])
            left, right = env.sim.data.qpos[env.robots[0]._ref_gripper_joint_pos_indexes]
            self.gripper_width = float(left - right)
            on_sample()
            return self.position

        env._observables = {"position": Observable("position", sample, sampling_rate=env.control_freq)}

    def reset(self) -> None:
        """Reset the scene without rebuilding MuJoCo's model, which robosuite calls a soft reset."""
        # A soft reset would carry the last episode's gripper command over.
        gripper = self.env.robots[0].gripper
        gripper.current_action = np.zeros(gripper.dof)
        self.env.reset()

    def step(self, action: Array) -> None:
        with _kinematics_reused(self.env.sim):
            self.env.step(action)
        # MuJoCo answers a blow-up by silently resetting the scene, which would pass for a failed episode.
        if self.env.sim.data._data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise ArithmeticError("the physics became unstable")

    def start_renderer(self) -> None:
        try:
            self._context = MjRenderContextOffscreen(self.env.sim, device_id=-1)
        except (ImportError, RuntimeError) as error:
            raise SetupError(f"OpenGL did not start ({error}). Try: {INSTALL_COMMAND}") from error

    def render(self, camera: str, size: int, *, plain: bool = False) -> Array:
        """An RGB frame of shape (size, size, 3), bottom row first.

        `plain` draws the collision shapes, with no shadows, which is far faster on a CPU.
        """
        # With two simulators in a process, the frame would otherwise come from the other's context.
        self._context.gl_ctx.make_current()
        self._context.vopt.geomgroup[:2] = (plain, not plain)
        self._context.scn.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = not plain
        self._context.scn.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = not plain
        return self.env.sim.render(camera_name=camera, width=size, height=size)

    def layout(self, item: Any, grasps: list[Grasp], destination: Array, carry_height: float) -> Layout:
        """The true poses that the scripted operator needs to carry `item` to `destination`."""
        robot, data = self.env.robots[0], self.env.sim.data
        left, right = data.qpos[robot._ref_gripper_joint_pos_indexes]
        fingers = robot.gripper.important_geoms
        return Layout(
            hand=np.array(data.site_xpos[robot.eef_site_id]),
            hand_rotation=np.array(data.site_xmat[robot.eef_site_id]).reshape(3, 3),
            finger_gap=float(left - right),
            holding=self.env._check_grasp([fingers["left_finger"], fingers["right_finger"]], item),
            item=self.locate(item),
            grasps=grasps,
            destination=destination,
            carry_height=carry_height,
        )

    def locate(self, item: Any) -> Array:
        """Where a robosuite object is: shape (3,), in metres, in the world's frame."""
        return np.array(self.env.sim.data.get_body_xpos(item.root_body))

    def close(self) -> None:
        # Freeing acts on whichever context is current, so it must be this one, and must happen now.
        if self._context is not None:
            self._context.gl_ctx.make_current()
            self._context = None
        self.env.close()


@contextmanager
def _kinematics_reused(sim: Any) -> Iterator[None]:
    """robosuite runs kinematics and collisions three times a substep on one state. Run them once.

    The solver still runs each time, because on MuJoCo 3.3.2 every run moves its warm start.
    """
    model, data = sim.model._model, sim.data._data
    done = mujoco.mjtStage.mjSTAGE_NONE

    def forward() -> None:
        nonlocal done
        mujoco.mj_forwardSkip(model, data, done, skipsensor=True)
        done = mujoco.mjtStage.mjSTAGE_VEL

    def step() -> None:
        nonlocal done
        mujoco.mj_step2(model, data)
        done = mujoco.mjtStage.mjSTAGE_NONE

    sim.forward, sim.step = forward, step
    try:
        yield
    finally:
        del sim.forward, sim.step
