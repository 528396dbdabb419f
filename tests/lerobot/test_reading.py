import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.lerobot.saved import SO101, SO_MOTORS, SO_NAMES, STEPS, TASKS, moves, save, so101, targets, write
from vla_guard import LIBERO, ActionSpace, InputError, calibrate, evaluate, read_episodes
from vla_guard.episodes import Outcome

ALOHA_NAMES = [f"{side}_{joint}" for side in ("left", "right") for joint in [*"abcdef", "gripper"]]
LISTING = "meta/episodes/chunk-000/file-000.parquet"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def read(root, **options):
    return read_episodes(root, **{"outcomes": "success"} | options)


def question(root, **options):
    with pytest.raises(InputError) as refusal:
        read(root, **options)
    return str(refusal.value)


def answered(root, absolute, grippers):
    """The data set, once the file that its question offers has been filled in and saved."""
    offered, file = question(root).partition("filled in:")[2], root / "meta/action_space.yaml"
    for placeholder, answer in [("TRUE_OR_FALSE", absolute), ("{NAME: [OPEN, CLOSED]}", grippers)]:
        file.write_text(offered)
        assert "gives no action space" in question(root)
        offered = offered.replace(placeholder, json.dumps(answer))
    file.write_text(offered)
    return read(root)


def successes(data):
    return [episode.success for episode in data.episodes]


def test_a_real_so101_needs_only_its_outcomes(reference):
    root = reference / "lerobot/so101-v3.0"
    data = read(root)
    data.check_space()
    assert (len(data.episodes), sum(map(len, data.episodes)), data.control_rate) == (4, 1492, 30)
    assert data.space == SO101 and set(data.episodes[0].signals) == {"joints"}
    assert data.episodes[0].task.lower().startswith("pick")
    assert "--outcomes" in question(root, outcomes=None)


def test_a_real_g1_reads_once_its_space_file_is_filled_in(reference, tmp_path):
    root = shutil.copytree(reference / "lerobot/g1-v2.1", tmp_path / "g1", copy_function=shutil.copyfile)
    (root / "meta").chmod(0o755)
    data = answered(root, absolute=True, grippers={})
    data.check_space()
    assert (len(data.episodes), data.control_rate, data.space.names[3]) == (10, 30, "kLeftElbow")
    assert data.episodes[0].signals["joints"].shape[1] == 26


def test_a_real_libero_rollout_reads_as_declared(reference):
    root = reference / "lerobot/openvla-libero-v3.0"
    assert "does not say what its actions mean" in question(root)
    by_names = read(root, space="libero")
    assert set(by_names.episodes[0].signals) == {"position", "state"}
    assert "--state libero" in by_names.notes[0]
    data = read(root, space="libero", state="libero")
    data.check_space()
    assert (len(data.episodes[0]), data.control_rate) == (220, 10)
    assert data.episodes[0].signals["gripper_width"][0] == pytest.approx(0.078, abs=0.003)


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
    space = read(save(tmp_path, [targets(0, 6, [5])], names, robot="so100")).space
    assert space == ActionSpace(SO_MOTORS, absolute=True, grippers={"gripper": (100, 0)}, feedback="joints")


def test_two_so101_arms_have_two_grippers(tmp_path):
    names = [f"{side}_{name}" for side in ("left", "right") for name in SO_NAMES]
    space = read(save(tmp_path, [targets(0, 12, [5, 11])], names, robot="bi_so_follower")).space
    assert space.grippers == {"left_gripper.pos": (100, 0), "right_gripper.pos": (100, 0)}


def test_a_base_that_takes_speeds_is_never_passed_off_as_targets(tmp_path):
    names = [*(f"arm_{name}" for name in SO_NAMES), "x.vel", "y.vel", "theta.vel"]
    root = save(tmp_path, [targets(0, 9, [5])], names, robot="lekiwi_client")
    assert read(root).space.hold(np.ones(9)).tolist() == [1] * 6 + [0] * 3


def test_a_state_of_other_axes_is_no_feedback(tmp_path):
    names = {"action": SO_NAMES, "observation.state": SO_NAMES[::-1]}
    assert read(save(tmp_path, [targets(0, 6, [5])], names, robot="so_follower")).space.feedback is None


@pytest.mark.parametrize(
    ("robot", "names", "episode"),
    [
        ("yam_follower", SO_NAMES, targets(0, 6, [5], ends=(90, 20))),
        ("aloha", ALOHA_NAMES, targets(0, 14, [6, 13], ends=(0.9, 0.1), scale=0.5)),
        (
            "widowx",
            ["x", "y", "z", "roll", "pitch", "yaw", "gripper"],
            {"action": moves(0, (1, 0))["action"]},
        ),
        ("trossen", [*SO_NAMES[:5], "left_carriage_joint.pos"], targets(0, 6, [5], ends=(0.04, 0))),
        # A simulated copy, in radians.
        ("so101_follower", SO_NAMES, targets(0, 6, [5], ends=(1.2, 0.1), scale=0.5)),
        # The same arm, driven by its hand's pose.
        (
            "so101_follower",
            [f"ee.{axis}" for axis in ("x", "y", "z", "wx", "wy", "gripper_pos")],
            targets(0, 6),
        ),
        (None, None, moves(0)),
    ],
)
def test_what_the_metadata_does_not_settle_is_asked_and_never_answered(tmp_path, robot, names, episode):
    root = save(tmp_path, [episode], names, robot=robot)
    last = names[-1] if names else "axis 6"
    assert f"{last!r}: {episode['action'][:, -1].min():.4g} to" in question(root)
    data = answered(root, absolute=True, grippers={last: [7, 3]})
    assert data.space.grippers == {last: (7, 3)}
    assert np.array_equal(data.episodes[0].actions, episode["action"])


def test_a_preset_goes_by_the_motors_names_or_else_by_their_order(tmp_path):
    saved = targets(0, 6, [5])
    backwards = {column: rows[:, ::-1] for column, rows in saved.items()}
    for name, episode, names in [("named", backwards, SO_NAMES[::-1]), ("unnamed", saved, None)]:
        (read_back,) = read(save(tmp_path / name, [episode], names), space="so101").episodes
        assert np.array_equal(read_back.actions, saved["action"])
        assert np.array_equal(read_back.signals["joints"], saved["observation.state"])


def test_targets_declared_as_deltas_are_refused(tmp_path):
    root = save(tmp_path, [targets(seed, 7, [6], ends=(-1, 1), scale=0.3) for seed in range(4)])
    with pytest.raises(InputError, match="look like absolute targets"):
        read(root, space="libero").check_space()


def test_a_frankas_joints_are_not_taken_for_a_hand(tmp_path):
    # At DROID's home pose, joint 7 and the gripper are near zero, as LIBERO's two fingers are.
    state = np.tile([0, -0.63, 0, -2.51, 0, 1.88, 0.02, -0.02], (STEPS, 1))
    root = save(tmp_path, [moves(0) | {"observation.state": state}])
    assert set(read(root, space="libero").episodes[0].signals) == {"joints"}


def test_liberos_state_is_read_as_declared(tmp_path):
    saved = moves(0)
    episodes = [{"actions": saved["action"], "state": saved["observation.state"]}]
    root = save(tmp_path / "openpi", episodes, {"actions": ["actions"], "state": ["state"]}, version="v2.1")
    (episode,) = read(root, space="libero", state="libero").episodes
    assert episode.signals["gripper_width"][[0, -1], 0].tolist() == [0.08, 0.02]
    assert np.array_equal(episode.position, saved["observation.state"][:, :3])
    assert not read(root, space="libero", state="none").episodes[0].signals
    assert "Try --state joints" in question(so101(tmp_path / "so101"), state="libero")
    assert "not 'auto'" in question(root, space="libero", state="auto")


@pytest.mark.parametrize(("scale", "signals"), [(1, {"position", "state"}), (1000, {"joints"})])
def test_a_hand_is_found_by_its_axes_names_if_it_is_in_metres(tmp_path, scale, signals):
    saved = moves(0)
    episode = saved | {"observation.state": scale * saved["observation.state"][:, :4]}
    root = save(tmp_path, [episode], {"observation.state": ["ee.x", "ee.y", "ee.z", "ee.wx"]})
    assert set(read(root, space="libero").episodes[0].signals) == signals


def test_split_columns_are_put_side_by_side(tmp_path):
    whole = targets(0, 6, [5])
    split = {}
    for column, rows in whole.items():
        split |= {f"{column}.arm": rows[:, :5], f"{column}.gripper": rows[:, 5]}
    (episode,) = read(save(tmp_path, [split]), space="so101").episodes
    assert np.array_equal(episode.actions, whole["action"])
    assert np.array_equal(episode.signals["joints"], whole["observation.state"])


def test_of_several_forms_of_action_the_space_picks_one(tmp_path):
    whole = targets(0, 8, [7], ends=(0, 1), scale=0.5)
    columns = {
        "action.cartesian_position": targets(1, 6)["action"],
        "action.joint_position": whole["action"][:, :7],
        "action.joint_velocity": moves(0)["action"],
        "action.gripper_position": whole["action"][:, 7:],
    }
    names = [*(f"joint_position.{axis}" for axis in range(7)), "gripper_position"]
    data = read(save(tmp_path, [columns]), space=ActionSpace(names, absolute=True))
    assert np.array_equal(data.episodes[0].actions, whole["action"])


def test_of_a_chunk_saved_with_each_frame_the_space_picks_the_first_action(tmp_path):
    saved = targets(0, 6, [5])
    ahead = np.minimum(np.arange(STEPS)[:, None] + np.arange(50), STEPS - 1)
    root = save(tmp_path, [saved | {"action": saved["action"][ahead]}], SO_NAMES, robot="so101")
    assert "whole chunks" in question(root)
    first = ActionSpace([f"axis {index}" for index in range(6)], absolute=True)
    assert np.array_equal(read(root, space=first).episodes[0].actions, saved["action"])


def test_a_declared_gripper_is_taken_as_it_is(tmp_path):
    declared = ActionSpace(SO_MOTORS, absolute=True, grippers={"gripper": (40, 0)})
    data = read(so101(tmp_path), space=declared)
    assert data.space == declared and data.episodes[0].actions[0, 5] == 40


def test_a_partial_download_reads_what_it_has(tmp_path):
    root = so101(tmp_path, 8)
    (root / "data/chunk-000/file-000.parquet").unlink()
    (root / "data/chunk-000/file-001.parquet").write_text(LFS_POINTER)
    (root / "meta/tasks.parquet").unlink()
    data = read(root, outcomes="failed=0,5")
    assert [(episode.name, episode.success) for episode in data.episodes][:2] == [(4, True), (5, False)]
    assert data.episodes[1].task == TASKS[1]
    assert "git lfs pull" in data.notes[0] and "4 episodes not on disk" in data.notes[1]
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
@pytest.mark.parametrize("content", [b"{\n{}", b"[1]", b"\xff\xfe", b"[" * 100_000], ids=range(4))
def test_damaged_metadata_is_named(tmp_path, file, content):
    root = so101(tmp_path, 1, version="v2.1")
    (root / "meta" / file).write_bytes(content)
    assert file in question(root)


@pytest.mark.parametrize("file", ["meta/info.json", "meta/tasks.parquet", LISTING])
def test_metadata_left_in_git_lfs_says_how_to_fetch_it(tmp_path, file):
    root = so101(tmp_path)
    (root / file).write_text(LFS_POINTER)
    assert f"{file} is a Git LFS pointer. Run `git lfs pull`" in question(root)


def with_listed(root, column, values):
    write(pq.read_table(root / LISTING).append_column(column, [values]), root / LISTING)
    return root


@pytest.mark.parametrize(
    ("column", "no", "yes"),
    [("success", False, True), ("success", [0.0], [1.0]), ("episode_success", "failure", "success")],
)
def test_a_word_for_all_leaves_the_failures_in_meta_episodes_alone(tmp_path, column, no, yes):
    root = with_listed(so101(tmp_path, 32), column, [no, yes, yes, yes] * 8)
    assert successes(read(root, outcomes=None)) == successes(read(root)) == [False, True, True, True] * 8
    assert "8 failures" in read(root).notes[-1]


def test_a_recorded_outcome_that_is_not_understood_is_never_passed_over(tmp_path):
    assert "'partial'" in question(with_listed(so101(tmp_path, 2), "success", ["yes", "partial"]))


def test_a_torn_last_listing_gives_the_intact_episodes(tmp_path):
    root = with_listed(so101(tmp_path, 6), "success", [False, True] * 3)
    listing, last = pq.read_table(root / LISTING), root / LISTING.replace("file-000", "file-001")
    write(listing[:3], root / LISTING)
    write(listing[3:], last)
    for torn in (last, root / "data/chunk-001/file-000.parquet"):
        torn.write_bytes(torn.read_bytes()[:-40])
    data = read(root, outcomes=None)
    assert successes(data) == [False, True, False, None]
    assert any("file-001.parquet is cut short" in note for note in data.notes)
    (root / LISTING).write_bytes(last.read_bytes())
    assert "file-000.parquet is damaged" in question(root)


def test_a_torn_last_line_gives_the_intact_episodes(tmp_path):
    file = so101(tmp_path, version="v2.1") / "meta/episodes.jsonl"
    file.write_text(file.read_text()[:-9])
    data = read(tmp_path)
    assert len(data.episodes) == 4 and "episodes.jsonl is cut short" in data.notes[0]


def eval_recording(root, seed):
    """As `lerobot-eval` saves one environment's episode: with no names, and no instruction."""
    saved = moves(seed)
    columns = {"action": saved["action"], "agent_pos": saved["observation.state"][:, :4]}
    save(root, [columns | {"next.success": at_the_end(seed % 2)}])
    (root / LISTING).unlink()
    write(pa.table({"task_index": [0], "task": [""]}), root / "meta/tasks.parquet")


@pytest.mark.parametrize("folder", ["", "recordings", "recordings/lift_0"])
def test_the_data_sets_of_lerobot_eval_read_as_one(tmp_path, folder):
    for seed in range(22):
        eval_recording(tmp_path / f"recordings/lift_0/batch_{seed // 11:04}/env_{seed % 11}", seed)
    data = read(tmp_path / folder, space="libero", outcomes=None)
    assert successes(data) == [False, True] * 11
    assert (data.space, data.control_rate) == (LIBERO, 30)
    for seed, episode in enumerate(data.episodes):
        assert np.array_equal(episode.signals["joints"], moves(seed)["observation.state"][:, :4])
    name = data.episodes[10].name
    assert name.endswith("batch_0000-env_10-0") and len({episode.task for episode in data.episodes}) == 1
    assert read(tmp_path / folder, space="libero", outcomes=f"succeeded={name}").episodes[10].success


def test_tasks_that_lerobot_eval_left_unnamed_stay_apart(tmp_path):
    for seed, task in enumerate(["lift_0", "lift_1"]):
        eval_recording(tmp_path / "recordings" / task, seed)
    assert [episode.task for episode in read(tmp_path, space="libero").episodes] == ["lift_0 0", "lift_1 0"]


def test_a_folder_of_unrelated_data_sets_is_not_read_as_one(tmp_path):
    so101(tmp_path / "cube")
    so101(tmp_path / "drawer")
    assert "no LeRobot meta/info.json" in question(tmp_path)


def test_a_guard_for_another_control_rate_is_refused(tmp_path):
    guard = calibrate(read(so101(tmp_path / "fast", 6)), 0.2, method="timer").guard
    with pytest.raises(InputError, match="at 30 steps a second, not 10"):
        evaluate(read(so101(tmp_path / "slow", fps=10)), guard)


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


@pytest.mark.parametrize("column", ["next.success", "next.reward"])
def test_a_success_in_any_frame_counts(tmp_path, column):
    # The cube is in the box for a while, and the recording runs on after it has been knocked out.
    midway = (np.arange(STEPS) // 10 == 3).astype(float)
    root = so101(tmp_path, 2, extra=lambda index: {column: midway * index})
    assert successes(read(root, outcomes=None)) == [False, True]


@pytest.mark.parametrize("reward", [at_the_end(0.0), at_the_end(4.0), np.linspace(0, 1, STEPS)])
def test_an_empty_staged_or_shaped_reward_is_no_outcome(tmp_path, reward):
    root = so101(tmp_path, extra=lambda index: {"next.reward": reward})
    assert "--outcomes" in question(root, outcomes=None)


def test_the_user_gives_outcomes_in_several_ways(tmp_path):
    root = so101(tmp_path / "set")
    (tmp_path / "outcomes.csv").write_text("\ufeffEpisode;Success\r\n0;yes\r\n1;0\r\n2;FALSE\r\n3;1\r\n;\r\n")
    mapping = {0: True, 1: False, 2: False, 3: True}
    for outcomes in ("failed=1-2", "succeeded=0,3", mapping, tmp_path / "outcomes.csv"):
        assert successes(read(root, outcomes=outcomes)) == [True, False, False, True]
    for outcomes in ("failed=4", "failed=x", "sucess", {9: True}, {0: "no"}):
        assert question(root, outcomes=outcomes)
    with pytest.raises(InputError, match="one data set"):
        read_episodes(root, so101(tmp_path / "other"), outcomes="failed=1")


def test_an_intervention_is_no_success_of_the_policy(tmp_path):
    data = read(so101(tmp_path, extra=lambda index: {"intervention": at_the_end(index == 2).astype(bool)}))
    assert data.episodes[2].outcome is Outcome.ASSISTED
    assert [episode.name for episode in data.unaided()] == [0, 1, 3]
    with pytest.raises(InputError, match="handed over"):
        data.labelled()
