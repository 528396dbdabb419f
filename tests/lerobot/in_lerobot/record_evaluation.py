"""Record three environments side by side with the loop of `lerobot-eval`, where it would put them."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.processor import PolicyProcessorPipeline
from lerobot.scripts.lerobot_eval import rollout


class Push(gym.Env):
    """A point that succeeds when it has gone `distance`."""

    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Dict({"agent_pos": gym.spaces.Box(-99, 99, (2,))})

    def __init__(self, distance):
        self.distance = distance

    def reset(self, *, seed=None, options=None):
        self.position = np.zeros(2, np.float32)
        return {"agent_pos": self.position}, {}

    def step(self, action):
        self.position = self.position + action
        arrived = bool(self.position[0] >= self.distance)
        return {"agent_pos": self.position}, 0.0, arrived, False, {"is_success": arrived}


class Forwards(torch.nn.Module):
    def reset(self):
        pass

    def select_action(self, observation):
        return torch.ones_like(observation["observation.state"])


class Unchanged(PolicyProcessorPipeline):
    def __call__(self, data):
        return data


makers = [lambda distance=distance: gym.wrappers.TimeLimit(Push(distance), 6) for distance in (3, 5, 9)]
features = {
    "action": PolicyFeature(FeatureType.ACTION, (2,)),
    "agent_pos": PolicyFeature(FeatureType.STATE, (2,)),
}
rollout(
    gym.vector.SyncVectorEnv(makers),
    Forwards(),
    *[Unchanged()] * 4,
    recording_dir=Path(sys.argv[1]) / "recordings/push_0",
    env_features=features,
)
