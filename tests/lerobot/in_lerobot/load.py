"""Load a data set with LeRobot, go through its frames as training does, and print what was found."""

import json
import sys
from pathlib import Path

import torch
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.dataset_tools import merge_datasets

root = Path(sys.argv[1])
dataset = LeRobotDataset("local/data", root=root)
frames = list(dataset)
chunked = LeRobotDataset("local/data", root=root, delta_timestamps={"action": [0, 1 / dataset.fps]})
batch = next(iter(torch.utils.data.DataLoader(chunked, batch_size=4, shuffle=True)))
merged = merge_datasets([dataset, dataset], "local/merged", root.with_name(f"{root.name}-merged"))
found = {
    "fps": dataset.fps,
    "episodes": dataset.num_episodes,
    "merged_frames": len(list(merged)),
    "batch": {name: list(value.shape) for name, value in batch.items() if torch.is_tensor(value)},
    "task": [frame["task"] for frame in frames],
    "brightness": [frame[dataset.meta.camera_keys[0]].mean().item() for frame in frames],
    "action_mean": dataset.meta.stats["action"]["mean"].tolist(),
}
for name in ("action", "observation.state", "intervention", "episode_index"):
    found[name] = [frame[name].tolist() for frame in frames]
print(json.dumps(found))
