"""The demo's scene, from robosuite's own assets: a Panda, two blocks and a plate."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from robosuite import load_controller_config
from robosuite.environments.manipulation.single_arm_env import SingleArmEnv
from robosuite.models.arenas import TableArena
from robosuite.models.objects import BoxObject, CylinderObject
from robosuite.models.tasks import ManipulationTask

from vla_guard.core.actions import OPEN, Array, hold_still
from vla_guard.core.layout import Grasp, Layout
from vla_guard.episodes.record import Scene
from vla_guard.sim.arm import Arm
from vla_guard.sim.interface import Observation, SensorRequest

COLOURS = {"red": (0.85, 0.1, 0.1, 1), "blue": (0.1, 0.25, 0.9, 1)}
INSTRUCTIONS = [f"put the {colour} block on the plate" for colour in COLOURS]
IMAGE_SIZE, VIEW_SIZE = 96, 320
# In metres. MuJoCo sizes a shape by half of its width or height.
TABLE_HEIGHT, BLOCK_HALF, PLATE_RADIUS, PLATE_HALF = 0.8, 0.02, 0.055, 0.004
PHYSICS_STEP = 0.005  # seconds
# The red block, the blue block and the plate each lie within `spread` metres of these, along x and y.
HOMES = np.array([[-0.08, -0.08], [-0.08, 0.08], [0.04, 0.0]])
SPREAD = 0.1
# In metres: the least distance between any two of them, and how far a placed block is inside the plate's
# edge and off its surface.
LEAST_GAP = 0.095
PLATE_MARGIN, HEIGHT_TOLERANCE = 0.01, 0.004


class _Tabletop(SingleArmEnv):
    def __init__(self) -> None:
        super().__init__(
            robots="Panda",
            controller_configs=load_controller_config(default_controller="OSC_POSE"),
            initialization_noise=None,
            use_camera_obs=False,
            has_offscreen_renderer=False,
            ignore_done=True,
            hard_reset=False,
        )

    def _load_model(self) -> None:
        super()._load_model()
        robot = self.robots[0].robot_model
        robot.set_base_xpos(robot.base_xpos_offset["table"](0.8))
        wrist_camera = robot.worldbody.find(".//camera[@name='robot0_eye_in_hand']")
        wrist_camera.attrib.update(fovy="105", pos="0.07 0 0.02")
        arena = TableArena(table_offset=(0, 0, TABLE_HEIGHT))
        arena.set_origin([0, 0, 0])
        arena.set_camera("agentview", pos=[0.5, 0, 1.3], quat=[0.633, 0.315, 0.315, 0.633])
        self.blocks = [BoxObject(name, size=[BLOCK_HALF] * 3, rgba=rgba) for name, rgba in COLOURS.items()]
        self.plate = CylinderObject(
            "plate", size=[PLATE_RADIUS, PLATE_HALF], rgba=(0.2, 0.7, 0.3, 1), joints=None
        )
        # robosuite paints all collision shapes one colour, and those are what the policy's camera draws.
        arena.table_collision.set("rgba", "0.6 0.6 0.6 1")
        for item in (*self.blocks, self.plate):
            for geom in item.get_obj().iter("geom"):
                geom.set("rgba", " ".join(map(str, item.rgba)))
        self.model = ManipulationTask(arena, [robot], [*self.blocks, self.plate])
        self.model.root.find("option").set("timestep", str(PHYSICS_STEP))

    def initialize_time(self, control_freq: float) -> None:
        super().initialize_time(control_freq)
        self.model_timestep = PHYSICS_STEP

    def reward(self, action: Any = None) -> float:
        return 0.0


class BlocksSimulator:
    """The demo's simulator. A scene's `init_state` seeds where the blocks and the plate lie.

    The policy sees the wrist camera, and people see the whole table.
    """

    def __init__(
        self, sensors: SensorRequest, spread: float = SPREAD, adapter: Sequence[str] | None = None
    ) -> None:
        self.sensors = sensors
        self._spread = spread
        self._env = _Tabletop()
        self._arm = Arm(self._env, on_sample=lambda: None, adapter=adapter)
        self._block = self._env.blocks[0]
        if sensors.image or sensors.view:
            self._arm.start_renderer()

    def reset(self, scene: Scene) -> tuple[str, Observation]:
        self._block = self._env.blocks[scene.task_id]
        self._arm.reset()
        self._place(np.random.default_rng([scene.task_id, scene.init_state]))
        return INSTRUCTIONS[scene.task_id], self.step(hold_still(OPEN))

    def step(self, action: Array) -> Observation:
        self._arm.step(action)
        layout = self._layout()
        offset = layout.item - layout.destination
        placed = np.hypot(*offset[:2]) < PLATE_RADIUS - PLATE_MARGIN and abs(offset[2]) < HEIGHT_TOLERANCE
        sensors, render = self.sensors, self._arm.render
        return Observation(
            position=self._arm.position,
            gripper_width=self._arm.gripper_width,
            success=bool(placed and not layout.holding),
            image=self.wrist_image() if sensors.image else None,
            view=render("agentview", VIEW_SIZE)[::-1] if sensors.view else None,
            layout=layout if sensors.layout else None,
        )

    def wrist_image(self) -> Array:
        """What the policy sees now: RGB, shape (96, 96, 3)."""
        return self._arm.render("robot0_eye_in_hand", IMAGE_SIZE, plain=True)[::-1]

    def close(self) -> None:
        self._arm.close()

    def _place(self, rng: np.random.Generator) -> None:
        """Put the blocks and the plate at random, clear of one another."""
        while True:
            *blocks, plate = HOMES + rng.uniform(-self._spread, self._spread, HOMES.shape)
            gaps = [np.hypot(*(one - other)) for one, other in combinations([*blocks, plate], 2)]
            if min(gaps) > LEAST_GAP:
                break
        sim = self._env.sim
        for block, xy in zip(self._env.blocks, blocks):
            half_turn = rng.uniform(-0.15, 0.15)
            pose = [*xy, TABLE_HEIGHT + BLOCK_HALF, np.cos(half_turn), 0, 0, np.sin(half_turn)]
            sim.data.set_joint_qpos(block.joints[0], pose)
        sim.model.body_pos[sim.model.body_name2id(self._env.plate.root_body)] = [
            *plate,
            TABLE_HEIGHT + PLATE_HALF,
        ]

    def _layout(self) -> Layout:
        destination = self._arm.locate(self._env.plate) + np.array([0, 0, PLATE_HALF + BLOCK_HALF])
        grasp = Grasp(self._arm.locate(self._block), yaw=np.pi / 2)
        return self._arm.layout(self._block, [grasp], destination, carry_height=TABLE_HEIGHT + 0.1)
