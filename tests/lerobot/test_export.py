import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.lerobot.saved import KEPT, SO101, SO_NAMES, STEERED, TASKS, corrected_run
from vla_guard import InputError, Recorder, read_episodes
from vla_guard.episodes import Outcome
from vla_guard.episodes.lerobot import export_lerobot, writer


def brightness(root):
    cells = pq.read_table(root / "data")["observation.images.image"].to_pylist()
    return [round(np.mean(Image.open(io.BytesIO(cell["bytes"]))) / 10) for cell in cells]


def steps(data):
    return [episode.actions[:, 0].tolist() for episode in data.episodes]


def test_a_run_reads_back_as_it_was_less_its_waits_and_crashes(tmp_path):
    export = export_lerobot(corrected_run(tmp_path / "run"), tmp_path / "out")
    data = read_episodes(tmp_path / "out")
    assert (export.episodes, export.frames, len(export.notes)) == (3, len(KEPT), 2)
    assert (data.space, data.control_rate) == (SO101, 30)
    assert [episode.task for episode in data.episodes] == [TASKS[0], TASKS[1], TASKS[0]]
    assert [e.outcome for e in data.episodes] == [Outcome.SUCCESS, Outcome.ASSISTED, Outcome.STOPPED]
    recorded = read_episodes(tmp_path / "run").episodes[:3]
    assert [e.left_alone for e in data.episodes] == [e.left_alone for e in recorded]
    assert np.concatenate(steps(data)).tolist() == brightness(tmp_path / "out") == KEPT
    assert np.concatenate([e.intervention for e in data.episodes]).tolist() == [s in STEERED for s in KEPT]
    assert all(np.array_equal(e.signals["joints"], e.actions - 0.5) for e in data.episodes)
    features = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]
    assert features["observation.state"]["names"] == SO_NAMES


def test_each_correction_is_an_episode(tmp_path):
    export_lerobot(corrected_run(tmp_path / "run"), tmp_path / "out", corrections_only=True)
    assert steps(read_episodes(tmp_path / "out")) == [[8, 9, 11], [15, 16]]
    assert brightness(tmp_path / "out") == STEERED


def test_a_retry_is_neither_the_policys_nor_a_correction(tmp_path):
    run = corrected_run(
        tmp_path / "run", [(TASKS[0], letters, {"success": True}) for letters in ("pwrrp", "porop")]
    )
    export_lerobot(run, tmp_path / "whole")
    table = pq.read_table(tmp_path / "whole/data").to_pydict()
    flagged = {
        name: [a[0] for a, flag in zip(table["action"], table[name]) if flag]
        for name in ("retry", "intervention")
    }
    assert flagged == {"retry": [2, 3, 7], "intervention": [6, 8]}
    retried, assisted = read_episodes(tmp_path / "whole").episodes
    assert (retried.outcome, retried.steered, assisted.outcome) == (Outcome.RETRIED, False, Outcome.ASSISTED)
    export_lerobot(run, tmp_path / "corrections", corrections_only=True)
    assert steps(read_episodes(tmp_path / "corrections")) == [[6], [8]]


def test_an_unlabelled_episode_is_exported_as_neither_a_success_nor_a_failure(cli, tmp_path):
    run = corrected_run(tmp_path / "run", [(TASKS[0], "pp", {"success": True}), (TASKS[0], "pp", {})])
    assert "no next.success" in export_lerobot(run, tmp_path / "all").notes[0]
    assert "next.success" not in pq.read_table(tmp_path / "all/data").column_names
    assert [episode.success for episode in read_episodes(tmp_path / "all").episodes] == [True, None]
    successes = export_lerobot(run, tmp_path / "successes", successes_only=True)
    assert successes.episodes == 1 and "Unlabelled episodes left out: 1" in successes.notes[0]
    assert cli("export", "run", "--out", "labelled", "--outcomes", "failed=1").status == 0
    assert pq.read_table(tmp_path / "labelled/data")["next.success"].to_pylist() == [
        False,
        True,
        False,
        False,
    ]


def test_a_large_run_is_split_into_files_that_the_listing_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "DATA_FILE_MB", 0)
    monkeypatch.setattr(writer, "FILES_PER_CHUNK", 2)
    export_lerobot(corrected_run(tmp_path / "run"), tmp_path / "out")
    for entry in pq.read_table(tmp_path / "out/meta/episodes").to_pylist():
        name = writer.DATA_PATH.format(
            chunk_index=entry["data/chunk_index"], file_index=entry["data/file_index"]
        )
        indices = pq.read_table(tmp_path / "out" / name)["index"].to_pylist()
        assert indices == list(range(entry["dataset_from_index"], entry["dataset_to_index"]))


def test_the_steps_of_a_chunk_share_its_frame(tmp_path):
    with Recorder(tmp_path / "run", chunk_steps=3) as recorder:
        recorder.start(TASKS[0])
        for chunk in range(2):
            image = np.full((8, 8, 3), 10 * chunk, np.uint8)
            recorder.add(np.zeros((5, 7)), image=image, position=[chunk, 0, 0], gripper_width=0.0625)
        recorder.end(success=False)
    with pytest.raises(InputError, match="--fps"):
        export_lerobot(tmp_path / "run", tmp_path / "out")
    with pytest.raises(InputError, match="no successful episode"):
        export_lerobot(tmp_path / "run", tmp_path / "out", fps=10, successes_only=True)
    export = export_lerobot(tmp_path / "run", tmp_path / "out", fps=10)
    assert export.notes == ["Steps that repeat the frame before, having none: 4."]
    (episode,) = read_episodes(tmp_path / "out", space="libero").labelled()
    assert brightness(tmp_path / "out") == episode.position[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    assert set(episode.signals["gripper_width"].flat) == {0.0625}


def test_nothing_is_overwritten_and_nothing_is_left_half_written(tmp_path):
    run = corrected_run(tmp_path / "run")
    with pytest.raises(InputError, match="left as it is"):
        export_lerobot(run, run)
    with Recorder(run) as recorder:
        recorder.start(TASKS[0])
        recorder.add(np.zeros(6), image=np.zeros((8, 8, 3), np.uint8))
        recorder.end(success=True)
    with pytest.raises(InputError, match="in one episode"):
        export_lerobot(run, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [run]


def test_the_command(cli, tmp_path):
    corrected_run(tmp_path / "run")
    done = cli("export", "run", "--out", "sets/out", "--corrections-only", "--camera", "front", "--json")
    assert (done.json["episodes"], done.json["frames"]) == (2, 5)
    assert "observation.images.front" in pq.read_table(tmp_path / "sets/out/data").column_names
