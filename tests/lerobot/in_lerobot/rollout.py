"""`lerobot-rollout`, with a simulated SO-101 and its leader arm. Run it with LeRobot's Python.

Every action of the policy, and every command that reaches a motor, is logged to the file ARM_LOG.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.datasets import LeRobotDataset
from lerobot.inference.sync import SyncInferenceEngine
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from lerobot.robots import Robot, RobotConfig
from lerobot.scripts.lerobot_rollout import main
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
KEYS = [f"{motor}.pos" for motor in MOTORS]
HOME, LEADER_RESTS_AT, SIDE = 20.0, 70.0, 32


def log(kind, values):
    with Path(os.environ["ARM_LOG"]).open("a") as file:
        file.write(json.dumps([kind, [float(value) for value in values]]) + "\n")


class Device:
    is_connected = False
    is_calibrated = True
    action_features = dict.fromkeys(KEYS, float)

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        pass

    def configure(self):
        pass


@RobotConfig.register_subclass("simulated_so101")
@dataclass
class FollowerConfig(RobotConfig):
    driver: str = "so_follower"
    can_hold: bool = True
    has_wheels: bool = False
    # The elbow stops following after this many commands, until a person frees it.
    jams_after: int = 10**9


class Follower(Device, Robot):
    # Where the elbow was when it jammed, and whether the person has freed it since.
    elbow_before_jam, is_freed = None, False
    name, config_class = "simulated_so101", FollowerConfig
    observation_features = None

    def __init__(self, config):
        super().__init__(config)
        self.config, self.robot_type, self.supports_position_hold = config, config.driver, config.can_hold
        self.action_features = dict.fromkeys([*KEYS[:5], "x.vel"] if config.has_wheels else KEYS, float)
        self.observation_features = self.action_features | {"front": (SIDE, SIDE, 3)}
        self.joints, self.commands, self.noise = np.full(6, HOME), 0, np.random.default_rng(0)

    def get_observation(self):
        measured = self.joints + self.noise.normal(0, 0.3, 6)
        image = np.full((SIDE, SIDE, 3), 128, np.uint8)
        return dict(zip(self.action_features, measured.tolist())) | {"front": image}

    def send_action(self, action):
        target = np.array([action[key] for key in KEYS])
        log("follower", target)
        self.commands += 1
        self.joints += 0.5 * (target - self.joints)
        if self.commands == self.config.jams_after:
            Follower.elbow_before_jam = float(self.joints[2])
        if self.commands > self.config.jams_after and not self.is_freed:
            self.joints[2] = -HOME
        return action


@TeleoperatorConfig.register_subclass("simulated_leader")
@dataclass
class LeaderConfig(TeleoperatorConfig):
    has_motors: bool = True


class Leader(Device, Teleoperator):
    """Whenever no motors hold it, a hand turns its first joint steadily."""

    name, config_class = "simulated_leader", LeaderConfig
    feedback_features = None

    def __init__(self, config):
        super().__init__(config)
        self.feedback_features = self.action_features if config.has_motors else {}
        self.pose, self.stiff = dict.fromkeys(KEYS, LEADER_RESTS_AT), False

    def enable_torque(self):
        self.stiff = True

    def disable_torque(self):
        self.stiff = False

    def send_feedback(self, feedback):
        self.pose = dict(feedback)

    def get_action(self):
        if not self.stiff:
            self.pose[KEYS[0]] += 0.25
            # The guard pauses the arm again unless the person brings a jammed elbow back.
            if Follower.is_freed:
                self.pose[KEYS[2]] += 0.3 * (Follower.elbow_before_jam - self.pose[KEYS[2]])
            Follower.is_freed = Follower.elbow_before_jam is not None
            log("leader", self.pose.values())
        return dict(self.pose)


def save_policy(folder):
    """A small ACT with random weights."""
    torch.manual_seed(0)
    config = ACTConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
            "observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
        **{"chunk_size": 10, "n_action_steps": 10, "dim_model": 32, "dim_feedforward": 32, "n_heads": 2},
        **{"n_encoder_layers": 1, "use_vae": False, "pretrained_backbone_weights": None, "device": "cpu"},
    )
    joints = {"mean": torch.full((6,), HOME), "std": torch.full((6,), 10.0)}
    colours = {"mean": torch.zeros(3, 1, 1), "std": torch.ones(3, 1, 1)}
    stats = {"action": joints, "observation.state": joints, "observation.images.front": colours}
    for part in (ACTPolicy(config), *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(folder)


def logged(get_action):
    def call(engine, frame):
        action = get_action(engine, frame)
        log("policy", action)
        return action

    return call


if __name__ == "__main__":
    if not Path("policy").exists():
        save_policy("policy")
    SyncInferenceEngine.get_action = logged(SyncInferenceEngine.get_action)
    # Nothing is uploaded: the log gets the number of episodes that would have been.
    LeRobotDataset.push_to_hub = lambda dataset, **options: log("upload", [dataset.num_episodes])
    main()
