"""The action spaces of common arms, by name."""

from vla_guard.core.actions import AXES, CLOSED, OPEN
from vla_guard.core.space import ActionSpace

# robosuite's pose controller, in which 1 is 5 cm or half a radian.
LIBERO = ActionSpace(
    AXES, absolute=False, grippers={"gripper": (OPEN, CLOSED)}, speeds=[0.4] * 3 + [0.15] * 3
)
# What OpenVLA and OpenVLA-OFT return for LIBERO, before their evaluation scripts convert the gripper.
OPENVLA = LIBERO.replace(grippers={"gripper": (1, 0)}, binary_grippers=["gripper"])
# The WidowX of BridgeData V2, in metres and radians.
BRIDGE = ActionSpace(AXES, absolute=False, grippers={"gripper": (1, 0)}, speeds=[0.005] * 3 + [0.02] * 3)
# openpi's Franka: joint velocities from -1 to 1.
DROID = ActionSpace(
    [*(f"joint_{number}" for number in range(1, 8)), "gripper"],
    absolute=False,
    grippers={"gripper": (0, 1)},
    binary_grippers=["gripper"],
    speeds=[0.1] * 7,
)

_VIPERX = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
# Two ViperX arms, in radians.
ALOHA = ActionSpace(
    [f"{side}_{joint}" for side in ("left", "right") for joint in _VIPERX],
    absolute=True,
    grippers={"left_gripper": (1, 0), "right_gripper": (1, 0)},
    feedback="joints",
    speeds=[0.01] * 12,
)
# OpenVLA-OFT's ALOHA client with `use_relative_actions`, which adds up all 14 axes.
ALOHA_RELATIVE = ALOHA.replace(
    absolute=False,
    grippers=dict.fromkeys(ALOHA.grippers, (1, -1)),
    relative_grippers=list(ALOHA.grippers),
)
# LeRobot's SO-100, SO-101 and Koch arms, in degrees or on a scale from -100 to 100.
SO101 = ActionSpace(
    ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"],
    absolute=True,
    grippers={"gripper": (100, 0)},
    feedback="joints",
    speeds=[1.0] * 5,
)

PRESETS = {
    "libero": LIBERO,
    "openvla": OPENVLA,
    "bridge": BRIDGE,
    "droid": DROID,
    "aloha": ALOHA,
    "aloha_relative": ALOHA_RELATIVE,
    "so101": SO101,
}
