"""Guard files of format 2, with the alarms that the release which wrote them raised on made-up episodes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from vla_guard import Guard

FOLDER = Path(__file__).with_name("format-2-guards")
EPISODES = pyarrow.parquet.read_table(FOLDER / "alarms.parquet").to_pylist()
pytestmark = pytest.mark.filterwarnings("ignore::vla_guard.GuardWarning")


def alarms_with_hand_backs(guard, episode):
    signals = json.loads(episode["signals"])
    guard.reset(episode["task"])
    alarms = []
    for step, action in enumerate(episode["actions"]):
        verdict = guard.update(action, **{name: rows[step] for name, rows in signals.items()})
        assert not verdict.finished
        if verdict.alarm:
            alarms.append(verdict)
            guard.resume()
    return alarms


@pytest.mark.parametrize("name", ["deltas", "zero_one", "targets"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_guard_file_alarms_at_the_same_steps_with_the_same_scores(tmp_path, name, saved_again):
    path = Path(shutil.copy(FOLDER / f"{name}.yaml", tmp_path))
    if saved_again:
        Guard.load(path).save(path)
    guard, episodes = Guard.load(path), [episode for episode in EPISODES if episode["guard"] == name]
    assert any(episode["alarm_steps"] for episode in episodes)
    for episode in episodes:
        alarms = alarms_with_hand_backs(guard, episode)
        assert [verdict.step for verdict in alarms] == episode["alarm_steps"]
        np.testing.assert_allclose([verdict.score for verdict in alarms], episode["alarm_scores"], atol=1e-5)
