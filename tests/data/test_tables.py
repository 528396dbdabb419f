import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.synthetic import as_table, make_dataset, write_csv
from vla_guard import LIBERO, Guard, InputError, calibrate, evaluate, read_episodes
from vla_guard.core.space import default_space
from vla_guard.episodes.matching import match_guard

EPISODES = make_dataset(8, limit=12, tasks=2).episodes
HEADER = as_table(EPISODES).column_names
ROWS = [[str(cell) for cell in row.values()] for row in as_table(EPISODES).to_pylist()]


def saved(folder, rows=ROWS, header=HEADER):
    (folder / "table.csv").write_text("\n".join(",".join(row) for row in [header, *rows]))
    return folder / "table.csv"


def edited(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row][HEADER.index(column)] = value
    return rows


def assert_clean(data):
    assert [(e.name, e.task, e.success) for e in data.episodes] == [
        (e.name, e.task, e.success) for e in EPISODES
    ]
    for read, written in zip(data.episodes, EPISODES):
        np.testing.assert_array_equal(read.actions, written.actions)
        np.testing.assert_array_equal(read.entropy, written.entropy)


@given(
    separator=st.sampled_from([",", ";", "\t", ", "]),
    newline=st.sampled_from(["\n", "\r\n"]),
    labels=st.sampled_from([("0", "1"), ("false", "true"), ("FALSE", "TRUE"), ("0.0", "1.0")]),
    habits=st.sets(st.sampled_from(["bom", "title", "blank", "shuffle", "extra", "upper", "comma"])),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, separator, newline, labels, habits):
    header, rows = list(HEADER), [[*row[:2], labels[int(row[2])], *row[3:]] for row in ROWS]
    if "shuffle" in habits:
        random.Random(0).shuffle(rows)
    if "extra" in habits:
        header, rows = ["notes", *header], [["fine", *row] for row in rows]
    if "upper" in habits:
        header = [name.upper() for name in header]
    if "comma" in habits and separator == ";":
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if "blank" in habits:
        rows = [[], *rows[:5], [""] * len(header), *rows[5:], [" "], ["", ""], []]
    lines = ["Monday's episodes, second try", ""] * ("title" in habits) + [
        *map(separator.join, [header, *rows])
    ]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_bytes(newline.join(lines).encode("utf-8-sig" if "bom" in habits else "utf-8"))
    assert_clean(read_episodes(path))


def test_parquet(tmp_path):
    pq.write_table(as_table(EPISODES), tmp_path / "table.parquet")
    assert_clean(read_episodes(tmp_path / "table.parquet"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:2] + ROWS[3:], "row 4: a gap: step 3 follows step 1"),
        (ROWS[:3] + ROWS[2:], "row 5: step 2 appears twice"),
        (edited(2, "action_3", "NaN"), "row 4: action_3 is empty, NaN or not a number"),
        (edited(2, "entropy_0", ""), "row 4: entropy_0 is empty"),
        (edited(2, "entropy_0", "-1"), "row 4: entropy_0 cannot be -1"),
        (edited(2, "success", "0"), "row 4: success changes within the episode"),
        ([[], [], *edited(2, "success", "maybe")], "row 6: success is 'maybe'"),
    ],
)
def test_a_fault_names_the_file_episode_and_row(tmp_path, rows, message):
    with pytest.raises(InputError, match=re.escape(f"table.csv, episode 0, {message}")):
        read_episodes(saved(tmp_path, rows))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (",".join(HEADER).encode() + b"\n", "no rows|Empty"),
        (b"episode,task,step,action_0\n0,a,0,1", "no column success"),
        (b"episode,task,success,step,action_0,action_2\n0,a,1,0,1,1", "no column action_1"),
        ("episode,task,success,step,action_0".encode("utf-16"), "CSV UTF-8"),
        (b"\x80\x04\x95\x00\x00 a pickle", "neither Parquet nor"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PAR1 cut short", "cannot be read"),
    ],
)
def test_a_file_that_is_no_table_is_named(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_episodes(tmp_path / "file")


def with_gripper(opened, closed, episodes=EPISODES):
    grips = [np.where(episode.actions[:, -1] < 0, opened, closed) for episode in episodes]
    return [replace(e, actions=np.c_[e.actions[:, :-1], grip]) for e, grip in zip(episodes, grips)]


@pytest.mark.parametrize(("opened", "closed"), [(1, 0), (0, 1), (254 / 255, 0)])
def test_a_gripper_of_0_and_1_is_refused_until_it_is_declared(tmp_path, opened, closed):
    table = write_csv(with_gripper(opened, closed), tmp_path / "table.csv")
    for use in (calibrate, lambda data: evaluate(data, "libero_10"), lambda data: data.converted_to(LIBERO)):
        with pytest.raises(InputError, match=r"(?s)runs from 0 to.*--space"):
            use(read_episodes(table))
    space = LIBERO.replace(grippers={"gripper": (round(opened), closed)}, binary_grippers=["gripper"])
    assert_clean(read_episodes(table, space=space).converted_to(LIBERO))


def test_an_old_guard_reads_the_undeclared_0_and_1_that_it_was_calibrated_on(tmp_path):
    released = Path(__file__).parents[1] / "released"
    guard, signed = Guard.load(released / "guard-0-1-gripper.yaml"), released / "episodes.parquet"
    table = write_csv(with_gripper(1, 0, read_episodes(signed).episodes), tmp_path / "table.csv")
    undeclared = match_guard(read_episodes(table), guard)
    declared = match_guard(read_episodes(signed, space=default_space(3)), guard)
    for ours, theirs in zip(*(data.trajectories(data.episodes) for data in (undeclared, declared))):
        np.testing.assert_array_equal(ours.actions, theirs.actions)
    assert evaluate(table, guard)
    with pytest.raises(InputError, match="runs from -1 to 1"):
        evaluate(signed, guard)


def test_a_gripper_the_other_way_round_than_calibrations_is_refused(tmp_path):
    guard = calibrate(make_dataset(32), method="timer").guard
    data = read_episodes(write_csv(with_gripper(1, -1), tmp_path / "table.csv"))
    assert "begin with the gripper at +1" in data.notes[0]
    with pytest.raises(InputError, match="begin with the gripper command 1"):
        evaluate(data, guard)


def test_an_empty_success_is_an_unlabelled_episode(tmp_path):
    rows = [[*row[:2], "" if row[0] == "1" else row[2], *row[3:]] for row in ROWS]
    data = read_episodes(saved(tmp_path, rows))
    assert [episode.name for episode in data.unlabelled()] == [1] and len(data.labelled()) == 7


def test_a_start_is_kept_where_the_table_names_no_suite(tmp_path):
    pq.write_table(with_columns(init_state=7), tmp_path / "table.parquet")
    assert read_episodes(tmp_path / "table.parquet").episodes[0].scene == ("", 0, 7, 7)


def test_episodes_counted_afresh_in_each_task_stay_apart(tmp_path):
    episodes = [replace(episode, name=episode.name // 2) for episode in EPISODES]
    read = read_episodes(write_csv(episodes, tmp_path / "table.csv")).episodes
    assert [len(episode) for episode in read] == [len(episode) for episode in EPISODES]
    assert len({episode.name for episode in read}) == len(EPISODES)


def test_safes_files_are_read_and_their_entropy_is_kept_apart(tmp_path):
    data = make_dataset(32)
    axes = [f"action/d{axis}" for axis in ("x", "y", "z", "roll", "pitch", "yaw", "gripper")]
    header = ",".join(["action/timestep", *axes, *(f"action/token_{axis}_entropy" for axis in range(7))])
    for e in data.episodes:
        table = np.column_stack([10 + np.arange(len(e)), e.actions, e.entropy])
        name = f"task{e.task[-1]}--ep{e.name}--succ{int(e.success)}"
        np.savetxt(tmp_path / f"{name}.csv", table, delimiter=",", header=header, comments="")
        (tmp_path / f"{name}.pkl").write_bytes(b"never opened")
    safe = read_episodes(tmp_path)
    np.testing.assert_array_equal(safe.episodes[1].entropy, data.episodes[4].entropy)
    assert sum(episode.success for episode in safe.episodes) == 24
    with pytest.raises(InputError, match="SAFE's logger"):
        evaluate(data, calibrate(safe, config="libero_10").guard)


def with_columns(**columns):
    table = as_table(EPISODES)
    for name, values in columns.items():
        table = table.append_column(name, [np.resize(values, len(table))])
    return table


@pytest.mark.parametrize("form", ["parquet", "python", "numpy"])
def test_a_list_valued_action_column(tmp_path, form):
    actions = np.concatenate([episode.actions for episode in EPISODES]).tolist()
    table = as_table(EPISODES).drop_columns([f"action_{axis}" for axis in range(7)])
    if form == "parquet":
        pq.write_table(table.append_column("action", [actions]), tmp_path / "table")
    else:
        cells = [str(action if form == "python" else np.array(action)) for action in actions]
        pyarrow.csv.write_csv(table.append_column("Action", [cells]), tmp_path / "table")
    assert_clean(read_episodes(tmp_path / "table"))


def test_a_list_of_another_length_is_named(tmp_path):
    rows = [["0", "a", "1", str(step), cell] for step, cell in enumerate(["[1 2]", "[1 2]", "[1]"])]
    with pytest.raises(InputError, match="row 4: action has 1 numbers, and most 2"):
        read_episodes(saved(tmp_path, rows, ["episode", "task", "success", "step", "action"]))


@pytest.mark.parametrize(
    "column",
    [{"outcome": "Stopped"}, {"outcome": " ASSISTED"}, {"outcome": "retried"}, {"intervention": "True"}],
)
def test_an_episode_that_was_interfered_with_is_no_label(tmp_path, column):
    pyarrow.csv.write_csv(with_columns(**column), tmp_path / "table.csv")
    assert not read_episodes(tmp_path / "table.csv").unaided()


def test_an_intervention_that_is_not_understood_is_never_read_as_none(tmp_path):
    pyarrow.csv.write_csv(with_columns(intervention=["", "x"]), tmp_path / "table.csv")
    with pytest.raises(InputError, match="row 3: intervention is 'x'"):
        read_episodes(tmp_path / "table.csv")


def test_signals_are_read_and_other_columns_are_not(tmp_path):
    table = with_columns(
        eef_x=1.0,
        eef_y=2.0,
        eef_z=3.0,
        gripper_width=0.08,
        force_0=4.0,
        force_1=5.0,
        note_0="x",
        camera_2=1.0,
    )
    pyarrow.csv.write_csv(table, tmp_path / "table.csv")
    signals = read_episodes(tmp_path / "table.csv").episodes[0].signals
    assert {name: rows[0].tolist() for name, rows in signals.items()} == {
        "position": [1, 2, 3],
        "gripper_width": [0.08],
        "force": [4, 5],
    }
