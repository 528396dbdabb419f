"""Small data sets, saved in the ways that LeRobot and the converters around it save them."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vla_guard import ActionSpace, Guard, Recorder
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.integrations.leader_arm import LeaderArmSupervisor
from vla_guard.supervisor.log import Row

STEPS = 60
TASKS = ["put the cube in the box", "öffne die Schublade"]
SO_MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
SO_NAMES = [f"{motor}.pos" for motor in SO_MOTORS]
SO101 = ActionSpace(SO_NAMES, absolute=True, grippers={"gripper.pos": (100, 0)}, feedback="joints")
# A success, one with two corrections, a stopped one and a crash.
CORRECTED = [
    (TASKS[0], "pppp", {"success": True}),
    (TASKS[1], "ppwwoowoppwoo", {"success": True}),
    (TASKS[0], "ppp", {"success": False, "stopped": True}),
    (TASKS[0], "pp", {"success": False, "error": "lost power"}),
]
# The steps of `corrected_run` that an export keeps, and those of them that the operator steered.
KEPT, STEERED = [0, 1, 2, 3, 4, 5, 8, 9, 11, 12, 13, 15, 16, 17, 18, 19], [8, 9, 11, 15, 16]


def targets(seed, dof, grippers=(), ends=(40.0, 1.0), scale=30.0):
    """Smooth joint targets, and a state that follows two steps behind."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 1, STEPS)[:, None]
    action = scale * (np.sin(rng.uniform(2, 5, dof) * time + rng.uniform(0, 6, dof)) + 1.5)
    action[:, list(grippers)] = np.where((time > 0.4) & (time < 0.8), ends[1], ends[0])
    return {"action": action, "observation.state": np.vstack([action[:1], action[:1], action[:-2]])}


def moves(seed, ends=(-1.0, 1.0)):
    """LIBERO's actions, and its state: the hand's position and rotation, and two mirrored fingers."""
    rng = np.random.default_rng(seed)
    motion = rng.uniform(-1, 1, (STEPS, 6))
    closed = (np.arange(STEPS) > 25)[:, None]
    pose = 0.01 * (np.cumsum(motion, axis=0) - motion) + rng.uniform(0, 0.5, 6)
    finger = np.where(np.roll(closed, 3) & closed, 0.01, 0.04)
    action = np.hstack([motion, np.where(closed, ends[1], ends[0])])
    return {"action": action, "observation.state": np.hstack([pose, finger, -finger])}


def save(root, episodes, names=None, version="v3.0", robot=None, per_file=2, **info):
    """Write `episodes`, each a mapping from column to array. `names` are by column, or for every one."""
    by_column = names if isinstance(names, dict) and set(names) <= set(episodes[0]) else None
    features = {
        column: {
            "dtype": "float32",
            "shape": list(np.shape(rows)[1:]) or [1],
            "names": by_column.get(column) if by_column else names,
        }
        for column, rows in episodes[0].items()
    }
    (root / "meta").mkdir(parents=True)
    info = {"codebase_version": version, "robot_type": robot, "fps": 30, "features": features} | info
    (root / "meta/info.json").write_text(json.dumps({"total_episodes": len(episodes)} | info))

    tables, listing = [], []
    for index, columns in enumerate(episodes):
        length = len(next(iter(columns.values())))
        counters = {"episode_index": [index] * length, "task_index": [index % 2] * length}
        cells = {column: np.asarray(rows).tolist() for column, rows in columns.items()}
        tables.append(pa.table(counters | {"frame_index": np.arange(length)} | cells))
        listing.append({"episode_index": index, "tasks": [TASKS[index % 2]], "length": length})
    if version == "v3.0":
        for file, start in enumerate(range(0, len(tables), per_file)):
            table = pa.concat_tables(tables[start : start + per_file])
            write(table, root / f"data/chunk-{file // 2:03}/file-{file % 2:03}.parquet")
        write(pa.Table.from_pylist(listing), root / "meta/episodes/chunk-000/file-000.parquet")
        write(pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}), root / "meta/tasks.parquet")
    else:
        for index, table in enumerate(tables):
            write(table, root / f"data/chunk-{index // 2:03}/episode_{index:06}.parquet")
        tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
        (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listing)))
        (root / "meta/tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    return root


def so101(root, count=4, extra=lambda index: {}, **options):
    episodes = [targets(index, 6, [5]) | extra(index) for index in range(count)]
    names = {"action": SO_NAMES, "observation.state": SO_NAMES}
    return save(root, episodes, names, robot="so101_follower", **options)


def write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def corrected_run(folder, episodes=CORRECTED):
    """A run whose steps count up from 0 in every action, state and frame's brightness.

    Each episode is its task, a letter for who drove each step, and how it ended.
    """
    drivers = {"p": "policy", "w": "waiting", "o": "operator", "r": "retry"}
    count = itertools.count()
    with Recorder(folder, space=SO101, control_rate=30) as recorder:
        # Only a supervisor with an operator records who drove.
        recorder.record_for(LeaderArmSupervisor(Guard.for_faults(SO101), 30))
        for task, steps, end in episodes:
            recorder.start(task)
            log = recorder.supervisor.recording.log
            for letter, step in zip(steps, count):
                frame = to_jpeg(np.full((24, 32, 3), 10 * step, np.uint8))
                log.add(Row([step] * 6, drivers[letter], {"joints": np.full(6, step - 0.5)}, frame=frame))
            recorder.end(**end)
    return folder
