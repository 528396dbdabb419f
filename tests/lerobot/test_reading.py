import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.lerobot.saved import SO101, SO_MOTORS, SO_NAMES, STEPS, TASKS, moves, save, so101, targets
from vla_guard import BRIDGE, ActionSpace, InputError, read_episodes
from vla_guard.episodes import Outcome

ALOHA_NAMES = [f"{side}_{joint}" for side in ("left", "right") for joint in [*"abcdef", "gripper"]]


def read(root, **options):
    return read_episodes(root, **{"outcomes": "success"} | options)


def question(root, **options):
    with pytest.raises(InputError) as refusal:
        read(root, **options)
    return str(refusal.value)


def answered(root):
    """The data set, once the file that its question offers has been saved."""
    offered = question(root).partition("--space FILE:")[2]
    (root / "meta/action_space.yaml").write_text(offered)
    return read(root)


def successes(data):
    return [episode.success for episode in data.episodes]


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "rate", "absolute", "grippers", "signals"),
    [
        ("so101-v3.0", 4, 1492, 30, True, [(100, 0)], {"joints"}),
        ("g1-v2.1", 10, None, 30, True, [], {"joints"}),
        ("openvla-libero-v3.0", 1, 220, 10, False, [(-1, 1)], {"position", "gripper_width", "state"}),
    ],
)
def test_real_data_sets_read(reference, name, episodes, steps, rate, absolute, grippers, signals):
    root = reference / "lerobot" / name
    data = read(root)
    data.check_space()
    assert (len(data.episodes), data.control_rate, data.space.absolute) == (episodes, rate, absolute)
    assert steps in (None, sum(map(len, data.episodes)))
    assert list(data.space.grippers.values()) == grippers
    assert set(data.episodes[0].signals) == signals
    assert data.episodes[0].task.lower().startswith("pick")
    assert "--outcomes" in question(root, outcomes=None)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_every_version_gives_the_same_episodes(tmp_path, version):
    data = read(so101(tmp_path, 7, version=version))
    assert (data.space, data.control_rate) == (SO101, 30)
    for index, episode in enumerate(data.episodes):
        saved = targets(index, 6, [5])
        assert (episode.name, episode.task) == (index, TASKS[index % 2])
        assert np.array_equal(episode.actions, saved["action"])
        assert np.array_equal(episode.signals["joints"], saved["observation.state"])
    assert len(data.labelled()) == 7


@pytest.mark.parametrize(
    "names",
    [
        SO_MOTORS,
        [SO_MOTORS],
        {"motors": SO_MOTORS},
        {name: SO_MOTORS.index(name) for name in sorted(SO_MOTORS)},
    ],
)
def test_names_are_read_in_every_form(tmp_path, names):
    space = read(save(tmp_path, [targets(0, 6, [5])], names, robot="koch")).space
    assert space == ActionSpace(SO_MOTORS, absolute=True, grippers={"gripper": (100, 0)})


def test_aloha_has_two_grippers(tmp_path):
    episodes = [targets(seed, 14, [6, 13], ends=(0.9, 0.1), scale=0.5) for seed in range(2)]
    space = read(save(tmp_path, episodes, {"motors": ALOHA_NAMES}, robot="aloha")).space
    assert space.absolute
    assert space.grippers == {"left_gripper": (1, 0), "right_gripper": (1, 0)}


def test_pusht_is_a_target_with_no_gripper(tmp_path):
    space = read(save(tmp_path, [targets(0, 2, scale=200)], {"motors": ["motor_0", "motor_1"]})).space
    assert (space.absolute, space.grippers) == (True, {})


@pytest.mark.parametrize("ends", [(-1, 1), (1, -1), (1, 0), (0, 1)])
def test_the_fingers_show_which_end_is_open_in_openpis_layout(tmp_path, ends):
    saved = [moves(seed, ends) for seed in range(2)]
    episodes = [{"actions": rows["action"], "state": rows["observation.state"]} for rows in saved]
    data = read(save(tmp_path, episodes, {"actions": ["actions"], "state": ["state"]}, version="v2.1"))
    assert not data.space.absolute
    assert list(data.space.grippers.values()) == [ends]
    assert data.episodes[0].signals["gripper_width"][[0, -1], 0].tolist() == [0.08, 0.02]
    assert np.array_equal(data.episodes[0].position, episodes[0]["state"][:, :3])


def test_a_simulated_so101_in_radians_is_asked_about(tmp_path):
    root = save(tmp_path, [targets(0, 6, [5], ends=(1.2, 0.1), scale=0.5)], SO_NAMES, robot="so101_sim")
    assert "open and close 'gripper.pos'" in question(root)
    assert answered(root).space.grippers == {"gripper.pos": (1.2, 0.1)}


def test_a_robots_usual_gripper_holds_only_for_its_usual_kind_of_action(tmp_path):
    saved = moves(0, ends=(1, 0))
    episodes = [saved | {"observation.state": saved["observation.state"][:, :7]}]
    names = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]
    assert read(save(tmp_path / "bridge", episodes, names, robot="widowx")).space.means_the_same(BRIDGE)
    assert "open and close" in question(save(tmp_path / "aloha", episodes, names, robot="aloha"))


def test_unnamed_targets_are_asked_about_with_the_outcomes(tmp_path):
    root = save(tmp_path, [targets(0, 7, [6])], robot="piper")
    both = question(root, outcomes=None)
    assert "--outcomes" in both and "'axis 6': 1 to 40" in both
    assert answered(root).space.absolute


def test_a_base_that_takes_speeds_is_never_passed_off_as_targets(tmp_path):
    names = [*(f"arm_{name}" for name in SO_NAMES), "x.vel", "y.vel", "theta.vel"]
    root = save(tmp_path, [targets(0, 9, [5])], names, robot="lekiwi_client")
    assert read(root).space.hold(np.ones(9)).tolist() == [1] * 6 + [0] * 3


def test_jittery_targets_are_not_taken_for_moves(tmp_path):
    action, state = np.random.default_rng(0).normal(0, 5, (STEPS, 6)), np.zeros((STEPS, 6))
    for step in range(1, STEPS):
        state[step] = (state[step - 1] + action[step - 1]) / 2
    root = save(tmp_path, [{"action": action, "observation.state": state}], SO_NAMES, robot="so101")
    assert read(root).space == SO101


def test_a_name_that_the_state_belies_is_asked_about(tmp_path):
    names = {"action": ["delta_x", "delta_y"]}
    assert "named as a move" in question(save(tmp_path, [targets(0, 2)], names))


def test_actions_with_neither_names_nor_state_are_asked_about(tmp_path):
    root = save(tmp_path, [{"action": moves(0)["action"]}])
    assert "targets or moves" in question(root)
    assert read(root, space="libero").space.names[0] == "x"


def test_split_columns_are_put_side_by_side(tmp_path):
    whole = targets(0, 6, [5])
    split = {}
    for column, rows in whole.items():
        split |= {f"{column}.arm": rows[:, :5], f"{column}.gripper": rows[:, 5]}
    data = read(save(tmp_path, [split], robot="so100"))
    assert data.space.absolute and data.space.grippers == {"gripper": (100, 0)}
    assert np.array_equal(data.episodes[0].actions, whole["action"])
    assert np.array_equal(data.episodes[0].signals["joints"], whole["observation.state"])


def test_of_several_forms_of_action_the_space_picks_one(tmp_path):
    whole = targets(0, 8, [7], ends=(0, 1), scale=0.5)
    columns = {
        "action.cartesian_position": targets(1, 6)["action"],
        "action.joint_position": whole["action"][:, :7],
        "action.joint_velocity": moves(0)["action"],
        "action.gripper_position": whole["action"][:, 7:],
        "observation.state.joint_position": whole["observation.state"][:, :7],
    }
    root = save(tmp_path, [columns])
    assert "several forms" in question(root)
    assert np.array_equal(answered(root).episodes[0].actions, whole["action"])


def test_a_chunk_saved_with_each_frame_is_read_as_its_first_action(tmp_path):
    saved = targets(0, 6, [5])
    ahead = np.minimum(np.arange(STEPS)[:, None] + np.arange(50), STEPS - 1)
    root = save(tmp_path, [saved | {"action": saved["action"][ahead]}], SO_NAMES, robot="so101")
    assert np.array_equal(read(root).episodes[0].actions, saved["action"])


def test_a_declared_gripper_is_taken_as_it_is(tmp_path):
    declared = ActionSpace(SO_MOTORS, absolute=True, grippers={"gripper": (40, 0)})
    data = read(so101(tmp_path), space=declared)
    assert data.space == declared and data.episodes[0].actions[0, 5] == 40


def test_a_partial_download_reads_what_it_has(tmp_path):
    root = so101(tmp_path, 8)
    (root / "data/chunk-000/file-000.parquet").unlink()
    (root / "data/chunk-000/file-001.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    (root / "meta/tasks.parquet").unlink()
    data = read(root, outcomes="failed=0,5")
    assert [(episode.name, episode.success) for episode in data.episodes][:2] == [(4, True), (5, False)]
    assert data.episodes[1].task == TASKS[1]
    assert "git lfs pull" in data.notes[0] and "4 of its 8 episodes" in data.notes[1]
    shutil.rmtree(root / "data/chunk-001")
    assert "git lfs pull" in question(root)


def test_rows_in_any_order_and_dropped_episodes(tmp_path):
    root = so101(tmp_path, discarded_episode_indices=[2])
    file = root / "data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(file).take(np.random.default_rng(0).permutation(2 * STEPS)), file)
    data = read(root)
    assert [episode.name for episode in data.episodes] == [0, 1, 3]
    assert np.array_equal(data.episodes[1].actions, targets(1, 6, [5])["action"])
    shutil.copy(file, file.with_name("file-009.parquet"))
    assert "a frame twice" in question(root)


@pytest.mark.parametrize("file", ["info.json", "tasks.jsonl", "episodes.jsonl"])
@pytest.mark.parametrize("content", [b"{", b"[1]", b"\xff\xfe", b"[" * 100_000], ids=range(4))
def test_damaged_metadata_is_named(tmp_path, file, content):
    root = so101(tmp_path, 1, version="v2.1")
    (root / "meta" / file).write_bytes(content)
    assert file in question(root)


def test_a_nan_action_is_named(tmp_path):
    saved = targets(0, 6, [5])
    saved["action"][7, 2] = np.nan
    assert "episode 0, frame 7" in question(save(tmp_path, [saved], SO_NAMES))


def at_the_end(value):
    return np.where(np.arange(STEPS) == STEPS - 1, value, 0 * value)


@pytest.mark.parametrize("column", ["next.success", "is_episode_successful", "next.reward"])
def test_outcomes_come_from_a_column_before_a_word_for_all(tmp_path, column):
    root = so101(tmp_path, extra=lambda index: {column: at_the_end(index % 2)})
    assert successes(read(root, outcomes=None)) == successes(read(root)) == [False, True, False, True]
    assert successes(read(root, outcomes={0: True})) == [True, True, False, True]


@pytest.mark.parametrize("reward", [at_the_end(0.0), at_the_end(4.0), np.linspace(0, 1, STEPS)])
def test_an_empty_staged_or_shaped_reward_is_no_outcome(tmp_path, reward):
    root = so101(tmp_path, extra=lambda index: {"next.reward": reward})
    assert "shows no outcome" in question(root, outcomes=None)


def test_the_user_gives_outcomes_in_several_ways(tmp_path):
    root = so101(tmp_path / "set")
    (tmp_path / "outcomes.csv").write_text("\ufeffEpisode;Success\r\n0;yes\r\n1;0\r\n2;FALSE\r\n3;1\r\n;\r\n")
    mapping = {0: True, 1: False, 2: False, 3: True}
    for outcomes in ("failed=1-2", "succeeded=0,3", mapping, tmp_path / "outcomes.csv"):
        assert successes(read(root, outcomes=outcomes)) == [True, False, False, True]
    for outcomes in ("failed=4", "failed=x", "sucess", {9: True}, {0: True}, {0: "no"}):
        assert question(root, outcomes=outcomes)
    with pytest.raises(InputError, match="exactly one"):
        read_episodes(root, so101(tmp_path / "other"), outcomes="failed=1")


def test_an_intervention_is_no_success_of_the_policy(tmp_path):
    data = read(so101(tmp_path, extra=lambda index: {"intervention": at_the_end(index == 2).astype(bool)}))
    assert data.episodes[2].outcome is Outcome.ASSISTED
    assert [episode.name for episode in data.unaided()] == [0, 1, 3]
    with pytest.raises(InputError, match="handed over"):
        data.labelled()
