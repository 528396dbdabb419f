"""Real, rendered LIBERO."""

import gc
import json
import os
import subprocess

import numpy as np
import pytest

from scripts.stock_libero import StockLibero
from vla_guard import Guard, WindowScorer, calibrate, read_episodes
from vla_guard.episodes import Dataset, Episode, Outcome, Scene
from vla_guard.rollout import Job, Plan, play
from vla_guard.rollout.workers import SimulatorSwitcher
from vla_guard.scoring import TimerScorer
from vla_guard.sim import open_simulator
from vla_guard.sim.interface import SensorRequest
from vla_guard.sim.suites import SUITES

pytestmark = pytest.mark.usefixtures("libero_assets")
# Down onto the table with a closing hand, so that there are contacts to get wrong.
ACTIONS = np.random.default_rng(0).uniform(-0.5, 0.5, (12, 7)) + np.array([0, 0, -1, 0, 0, 0, 0.3])


@pytest.mark.parametrize(("suite", "task"), [("libero_spatial", 4), ("libero_10", 2)])
def test_states_and_pixels_are_stocks_whatever_ran_before(suite, task):
    stock, expected = StockLibero(suite, task), []
    for episode in range(2):
        stock.reset(episode)
        expected.append([(stock.step(a)["agentview_image"], stock.env.get_sim_state()) for a in ACTIONS])
    stock.env.close()
    del stock
    gc.collect()

    simulator = open_simulator(suite, SensorRequest(), adapter=())
    for episode in (1, 0):
        simulator.reset(Scene(suite, task, episode, episode))
        for action, (pixels, state) in zip(ACTIONS, expected[episode]):
            simulator.step(action)
            np.testing.assert_array_equal(simulator.current.env.sim.get_state().flatten(), state)
            np.testing.assert_array_equal(simulator.current.frame, pixels)
    simulator.close()


@pytest.mark.parametrize("suite", [name for name in SUITES if name != "demo"])
def test_the_callback_stops_a_model_before_the_alarming_action(cli, monkeypatch, suite):
    executed, step = [], SimulatorSwitcher.step
    monkeypatch.setattr(
        SimulatorSwitcher, "step", lambda host, action: executed.append(action) or step(host, action)
    )
    # Entropy is positive and the window never fills, so the score climbs until it alarms.
    Guard(WindowScorer(100), 0.04).save("guard.yaml")
    result = cli(
        *("run", "--suite", suite, "--checkpoint", "demo", "--tasks", 1, "--episodes", 1),
        *("--guard", "guard.yaml", "--on-alarm", "stop", "--out", "run"),
    )
    (episode,) = read_episodes("run").episodes
    assert (result.status, episode.outcome) == (0, Outcome.STOPPED)
    assert 0 < episode.alarms[0].step == len(executed)
    np.testing.assert_array_equal(episode.actions, executed)


def test_real_episodes_replay_to_their_recorded_end(start, reference, real_episodes):
    if not (mujoco := os.environ.get("VLA_GUARD_REPLAY_MUJOCO")):
        pytest.skip("set VLA_GUARD_REPLAY_MUJOCO to a folder holding MuJoCo 3.9.0 (docs/development.md)")
    process = start(
        *("replay", reference / "openvla-libero-spatial.csv", "--only", "0-2,75", "--workers", 0, "--json"),
        env=os.environ | {"PYTHONPATH": mujoco},
        stdout=subprocess.PIPE,
    )
    replayed = [(e["episode"], e["success"], e["steps"]) for e in json.load(process.stdout)["episodes"]]
    recorded = (real_episodes.episodes[index] for index in (0, 1, 2, 75))
    assert replayed == [(e.name, e.success, len(e)) for e in recorded]


def test_the_scripted_operator_rescues_a_real_failure(real_episodes):
    failure = next(episode for episode in real_episodes.episodes if not episode.success)
    guard = calibrate(Dataset([e for e in real_episodes.episodes if e is not failure])).guard
    plan = Plan(guard=guard, on_alarm="handoff", operator="scripted")
    (result,) = play([Job(failure.name, failure.scene, failure)], plan)
    assert (result.episode.outcome, result.episode.success) == (Outcome.ASSISTED, True)


def test_the_scripted_operator_does_libero_object():
    plan = Plan(guard=Guard(TimerScorer(), 0), on_alarm="handoff", operator="scripted")
    idle = Episode("idle", "", Outcome.FAILURE, False, np.zeros((1, 7)))
    (result,) = play([Job(idle.name, Scene("libero_object", 0, 0, 0), idle)], plan)
    assert result.episode.success


def test_missing_assets_are_named(cli, tmp_path):
    result = cli("run", "--suite", "libero_10", "--checkpoint", "demo", "--assets", tmp_path, "--out", "run")
    assert result.status == 2 and "lerobot/libero-assets" in result.err
