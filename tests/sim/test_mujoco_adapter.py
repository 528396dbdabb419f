"""The adapter's settings: which are chosen, what they do, and that runs and replays keep to them."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from vla_guard import InputError, read_episodes, replay, run
from vla_guard.episodes import Dataset, Scene
from vla_guard.rollout import Job, Plan
from vla_guard.rollout.mujoco_setup import with_recorded_adapter
from vla_guard.sim import SensorRequest, mujoco_adapter, open_simulator
from vla_guard.sim.mujoco_adapter import SETTINGS, default_settings, settings_to_match

ALL = tuple(SETTINGS)
RUN = ("run", "--suite", "demo", "--tasks", 0, "--max-steps", 2, "--out", "run")


@pytest.mark.parametrize(
    ("ours", "theirs", "their_settings", "expected"),
    [
        ("3.3.2", "3.3.2", (), ()),
        ("3.3.7", "3.3.2", (), ("linear_textures",)),
        ("4.2.0", "3.3.2", (), ALL),
        ("4.2.0", "4.2.0", (), ()),
        ("4.2.0", "4.2.0", ("linear_textures",), ("linear_textures",)),
        ("4.2.0", "3.6.0", (), ("single_contacts",)),
        ("3.3.2", "4.2.0", ALL, ()),
    ],
)
def test_only_changes_that_the_recording_lacked_are_undone(
    monkeypatch, ours, theirs, their_settings, expected
):
    monkeypatch.setattr(mujoco_adapter, "installed", lambda package: ours)
    assert settings_to_match(theirs, their_settings) == expected


def test_a_setting_from_a_later_version_is_refused():
    with pytest.raises(InputError, match="'warp_drive'"):
        settings_to_match("4.2.0", ["warp_drive"])


def test_libero_object_is_as_bright_as_on_3_3_2(libero_assets):
    simulator = open_simulator("libero_object", SensorRequest())
    _, observation = simulator.reset(Scene("libero_object", 0, 0, 0))
    simulator.close()
    assert observation.image.mean() == pytest.approx(136.67, abs=0.1)


def test_a_replay_uses_the_recordings_settings(tmp_path):
    """The episodes last until the block is gripped, which is where the settings show."""
    options = {"tasks": [0], "episodes": 1, "max_steps": 60, "workers": 0}
    (recorded,) = run("demo", tmp_path / "run", adapter=(), **options)
    (replayed,) = replay(tmp_path / "run", tmp_path / "replay", workers=0)
    (adapted,) = replay(tmp_path / "run", workers=0, adapter=default_settings())
    np.testing.assert_array_equal(replayed.position, recorded.position)
    assert not np.array_equal(adapted.position, recorded.position)
    assert json.loads((tmp_path / "replay/run.json").read_text())["settings"]["adapter"] == []


def test_a_table_keeps_plain_physics_and_episodes_just_played_keep_the_defaults():
    def settings_for(source):
        job = Job("one", Scene("demo", 0, 0, 0), SimpleNamespace(source=source))
        return with_recorded_adapter(Plan(), [job]).adapter

    assert settings_for(Path("episodes.csv")) == ("linear_textures",)
    assert settings_for(None) == default_settings() == ALL


def test_recordings_from_different_simulators_are_not_replayed_together(tmp_path):
    episodes = []
    for name, adapter in (("plain", ()), ("adapted", None)):
        run("demo", tmp_path / name, tasks=[0], episodes=1, max_steps=2, adapter=adapter)
        episodes += read_episodes(tmp_path / name).episodes
    with pytest.raises(InputError, match="Replay them apart"):
        replay(Dataset(episodes))


def test_a_run_goes_on_under_another_mujoco_only_when_told_to(cli):
    cli(*RUN, "--episodes", 1)
    file = Path("run/run.json")
    record = json.loads(file.read_text())
    record["settings"] |= {"mujoco": "3.3.2", "adapter": []}
    file.write_text(json.dumps(record))

    assert "was begun on MuJoCo 3.3.2" in cli(*RUN, "--episodes", 2).err
    assert len(read_episodes("run").episodes) == 1
    assert cli(*RUN, "--episodes", 2, "--any-mujoco").status == 0
    record = json.loads(file.read_text())
    assert record["settings"]["mujoco"] == "3.3.2" and "linear_textures" in record["resumed_on"][0]
