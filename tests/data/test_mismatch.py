"""Actions in other units than calibration's are named as that, live and in files."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from scripts.synthetic import make_dataset
from vla_guard import LIBERO, Guard, InputError, calibrate, evaluate, read_episodes
from vla_guard.core.presets import PRESETS
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.refutation import refute_deltas
from vla_guard.core.space import default_space
from vla_guard.episodes import Dataset
from vla_guard.handoff import Handoff

OTHER_GRIPPERS = {
    "1 open, 0 closed": lambda a: np.c_[a[:, :6], a[:, 6] < 0],
    "in metres": lambda a: np.c_[a[:, :6], 0.08 * (a[:, 6] < 0)],
}
CHANGES = {
    "gripper from 0 to 100": (lambda a: np.c_[a[:, :6], 100 * (a[:, 6] < 0)], "gripper command"),
    "motion in metres": (lambda a: a * ([0.05] * 6 + [1]), "units seem to differ"),
    "motion in millimetres": (lambda a: a * ([50] * 6 + [1]), "units seem to differ"),
}


def changed(data, change):
    return Dataset([replace(episode, actions=change(episode.actions)) for episode in data.episodes])


def first_reason(guard, episode):
    guard.reset(episode.task)
    for action in episode.actions:
        guard.update(action)
    return guard.verdict.reason or ""


@pytest.fixture(scope="module")
def guard():
    return calibrate(make_dataset(48).without_entropy(), space=LIBERO).guard


@pytest.mark.parametrize("name", CHANGES)
def test_a_mismatch_is_a_fault_that_names_itself(guard, name):
    change, words = CHANGES[name]
    guard = guard.copy()
    guard.threshold = np.inf
    for episode in changed(make_dataset(8, seed=1), change).episodes:
        assert words in first_reason(guard, episode)


@pytest.mark.parametrize("name", CHANGES)
def test_evaluation_refuses_a_mismatch(guard, name):
    change, words = CHANGES[name]
    with pytest.raises(InputError, match=words):
        evaluate(changed(make_dataset(16, seed=1), change), guard)


@pytest.mark.parametrize("grip", [1, 0, 0.3])
def test_a_first_grip_that_is_closed_or_half_way_is_an_ordinary_step(guard, grip):
    guard = guard.copy()
    guard.reset("move thing 0")
    assert not guard.update([0.1] * 6 + [grip]).alarm


def test_a_wild_command_in_a_chunks_tail_is_a_fault(guard):
    guard, chunk = guard.copy(), np.tile([0.1] * 6 + [-1], (10, 1))
    guard.reset("move thing 0")
    assert not guard.update(chunk, executed=5).alarm
    chunk[9, 2] = 900
    assert guard.update(chunk, executed=5).is_fault


def test_evaluation_converts_a_gripper_that_is_declared(guard):
    data = make_dataset(16, seed=1)
    zero_one = replace(changed(data, OTHER_GRIPPERS["1 open, 0 closed"]), space=PRESETS["openvla"])
    assert evaluate(zero_one, guard).results["steps_saved"] == evaluate(data, guard).results["steps_saved"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: np.c_[20 + a[:, :6].cumsum(axis=0), a[:, 6]], "absolute targets"),
        (OTHER_GRIPPERS["in metres"], "runs from 0 to 0.08"),
        (OTHER_GRIPPERS["1 open, 0 closed"], "runs from 0 to 1"),
    ],
)
def test_no_guard_is_fitted_to_undeclared_actions_of_another_kind(change, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(changed(make_dataset(32).without_entropy(), change))


def test_a_declared_gripper_must_fit_the_data():
    with pytest.raises(InputError, match=r"0\.08 is read as open"):
        calibrate(make_dataset(32), space=LIBERO.replace(grippers={"gripper": (0.08, 0)}))


@pytest.mark.parametrize("suite", ["libero_spatial", "libero_object", "libero_goal", "libero_10"])
def test_real_episodes_raise_no_mismatch_until_their_units_change(reference, suite):
    data = read_episodes(reference / "episodes" / f"{suite}.parquet")
    guard = calibrate(replace(data, episodes=data.episodes[::2]), 0.1, method="timer").guard
    guard.threshold = np.inf
    held_out = Dataset(data.episodes[1::2])
    assert not any(first_reason(guard, episode) for episode in held_out.episodes)
    in_metres = changed(held_out, CHANGES["motion in metres"][0])
    assert all("units" in first_reason(guard, episode) for episode in in_metres.episodes if episode.success)


def test_an_arm_whose_units_have_proved_wrong_is_not_held_by_them(guard):
    handoff = Handoff(guard.copy(), SimpleNamespace(poll=lambda situation: None))
    handoff.reset("move thing 0", last_action=[12, -85, 90, 45, -3, 22, -1])
    assert handoff.step(lambda: [12, -85, 90, 45, -3, 22, -1]) is None


def test_one_fingers_travel_does_not_pass_for_the_grippers_width():
    guard = Guard.load("libero_spatial")
    guard.threshold = np.inf
    for width, is_fault in ((0.078, False), (0.039, True), (0.0, True)):
        guard.reset()
        for _ in range(15):
            guard.update([0.8, 0, 0, 0, 0, 0, -1], gripper_width=width)
        assert ("whole gap" in (guard.verdict.reason or "")) == is_fault


def test_openvlas_own_gripper_does_not_pass_for_liberos():
    with pytest.raises(InputError, match="runs from 0 to 1, but"):
        calibrate(changed(make_dataset(32), OTHER_GRIPPERS["1 open, 0 closed"]), space=LIBERO)


def test_another_control_rate_is_refused():
    guard = calibrate(replace(make_dataset(32), control_rate=30), method="timer").guard
    with pytest.raises(InputError, match="at 30 steps a second, not 10"):
        evaluate(replace(make_dataset(16), control_rate=10), guard)


@pytest.mark.parametrize("suite", ["libero_spatial", "libero_10"])
def test_real_deltas_are_never_taken_for_targets_and_real_poses_are(reference, suite):
    for episode in read_episodes(reference / "episodes" / f"{suite}.parquet").episodes:
        for steps in range(5, len(episode), 25):
            assert not refute_deltas(LIBERO, episode.actions[: min(steps, 200)])
        if episode.success:
            assert refute_deltas(default_space(4), np.c_[episode.position, episode.actions[:, -1]])


def test_a_ready_guard_refuses_another_suites_checkpoint():
    def checkpoint(key):
        return ModelIdentity(None, False, 4096, key, [-1.0] * 7, [1.0] * 7)

    guard = Guard.load("libero_10")
    guard.check_model(checkpoint("libero_10_no_noops"))
    with pytest.raises(InputError, match="is for libero_spatial, not libero_10"):
        guard.check_model(checkpoint("libero_spatial"))
