"""The files of a LeRobot v3.0 data set, written one episode at a time."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.episodes.lerobot.metadata import INFO_FILE

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
# LeRobot's own defaults.
FILES_PER_CHUNK, DATA_FILE_MB, VIDEO_FILE_MB = 1000, 100, 200
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# An episode's colours are estimated from this many frames, and this many pixels along each side.
SAMPLED_FRAMES, SAMPLED_SIDE = 8, 24
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
# LeRobot reads the tasks with pandas, and takes the instructions from the table's index.
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"},
    ],
}


class DatasetWriter:
    """Call `add` for each episode, then `finish`. Frames stay the JPEGs that they are, in the data files.

    Args:
        root: An empty folder.
        fps: Steps a second.
        names: For each column of vectors, its axes' names.
        camera: The frames' column.

    Attributes:
        episodes: How many were added.
        frames: How many steps they have in all.
    """

    def __init__(self, root: Path, fps: float, names: Mapping[str, Sequence[str]], camera: str) -> None:
        self.episodes = self.frames = 0
        self._root = root
        self._fps = int(fps) if fps == int(fps) else fps
        self._names = names
        self._camera = camera
        self._features: dict[str, dict[str, Any]] = {}
        self._tasks: dict[str, int] = {}
        self._listing: list[dict[str, Any]] = []
        self._samples: dict[str, list[Array]] = defaultdict(list)
        self._unwritten: list[pa.Table] = []
        self._files = 0

    def add(self, task: str, columns: Mapping[str, Array], pictures: Sequence[bytes] | None) -> None:
        """Add an episode: `columns` of shape (steps,) or (steps, size), and a JPEG for each step."""
        length = len(columns["action"])
        steps = np.arange(length, dtype=np.int64)
        counters: dict[str, Array] = {
            "timestamp": (steps / self._fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, self.episodes),
            "index": steps + self.frames,
            "task_index": np.full_like(steps, self._tasks.setdefault(task, len(self._tasks))),
        }
        arrays, samples = {}, {}
        if pictures:
            self._declare(self._camera, "image", _picture_shape(pictures), ["height", "width", "channels"])
            arrays[self._camera] = pa.array([{"bytes": picture} for picture in pictures], _IMAGE)
            samples[self._camera] = _sample_pixels(pictures)
        for name, values in {**columns, **counters}.items():
            rows = samples[name] = values.reshape(length, -1)
            size = rows.shape[1]
            self._declare(name, values.dtype.name, [size], self._names.get(name))
            # LeRobot keeps a feature of shape (1,) as plain numbers.
            flat = pa.array(rows.ravel())
            arrays[name] = flat if size == 1 else pa.FixedSizeListArray.from_arrays(flat, size)

        self._list_episode(task, length, samples)
        self._unwritten.append(pa.table(arrays))
        self.episodes += 1
        self.frames += length
        if sum(table.nbytes for table in self._unwritten) >= DATA_FILE_MB << 20:
            self._write_data_file()

    def finish(self) -> None:
        """Write the last data file, and `meta/`."""
        self._write_data_file()
        listing = self._path("meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(self._listing), listing)
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        tasks_table = pa.table(tasks, metadata={"pandas": json.dumps(_TASKS_AS_INDEX)})
        pq.write_table(tasks_table, self._path("meta/tasks.parquet"))
        statistics = {
            name: _statistics(np.concatenate(samples), self.frames, name == self._camera)
            for name, samples in self._samples.items()
        }
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": VIDEO_FILE_MB,
            "fps": self._fps,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": DATA_PATH,
            "video_path": None,
            "features": self._features,
        }
        self._path("meta/stats.json").write_text(json.dumps(statistics, indent=2))
        self._path(INFO_FILE).write_text(json.dumps(info, indent=2))

    def _declare(self, name: str, dtype: str, shape: list[int], names: Sequence[str] | None) -> None:
        feature = {"dtype": dtype, "shape": shape, "names": names and list(names)}
        before = self._features.setdefault(name, feature)["shape"]
        if before != shape:
            raise InputError(f"{name} has shape {before} in one episode and {shape} in another.")

    def _list_episode(self, task: str, length: int, samples: dict[str, Array]) -> None:
        chunk, file = divmod(self._files, FILES_PER_CHUNK)
        entry = {
            "episode_index": self.episodes,
            "tasks": [task],
            "length": length,
            "data/chunk_index": chunk,
            "data/file_index": file,
            "dataset_from_index": self.frames,
            "dataset_to_index": self.frames + length,
            "meta/episodes/chunk_index": 0,
            "meta/episodes/file_index": 0,
        }
        for name, values in samples.items():
            self._samples[name].append(values)
            figures = _statistics(values, length, name == self._camera)
            entry |= {f"stats/{name}/{figure}": value for figure, value in figures.items()}
        self._listing.append(entry)

    def _write_data_file(self) -> None:
        if not self._unwritten:
            return
        chunk, file = divmod(self._files, FILES_PER_CHUNK)
        path = self._path(DATA_PATH.format(chunk_index=chunk, file_index=file))
        # A row group for each episode, so that one can be read without the rest.
        with pq.ParquetWriter(path, self._unwritten[0].schema) as writer:
            for table in self._unwritten:
                writer.write_table(table)
        self._unwritten = []
        self._files += 1

    def _path(self, name: str) -> Path:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _picture_shape(pictures: Sequence[bytes]) -> list[int]:
    sizes = {Image.open(io.BytesIO(picture)).size for picture in pictures}
    if len(sizes) > 1:
        raise InputError(f"The frames of one episode have different sizes: {sorted(sizes)}.")
    ((width, height),) = sizes
    return [height, width, 3]


def _statistics(values: Array, count: int, is_image: bool = False) -> dict[str, Any]:
    """What LeRobot normalises by: the figures of `values`, shape (rows, size), for `count` frames."""
    values = values.astype(np.float64)
    figures = {
        "min": values.min(axis=0),
        "max": values.max(axis=0),
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
        **dict(zip(QUANTILES, np.quantile(values, list(QUANTILES.values()), axis=0))),
    }
    # A picture's are for each channel, from 0 to 1, and broadcast over (channel, height, width).
    if is_image:
        figures = {name: figure.reshape(-1, 1, 1) / 255 for name, figure in figures.items()}
    return {name: figure.tolist() for name, figure in figures.items()} | {"count": [count]}


def _sample_pixels(frames: Sequence[bytes]) -> Array:
    """Pixels from all over these JPEG frames, as bytes of shape (pixels, 3)."""
    pixels = []
    for index in np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAMES).astype(int)):
        image = Image.open(io.BytesIO(frames[index])).convert("RGB")
        pixels.append(np.asarray(image.resize((SAMPLED_SIDE, SAMPLED_SIDE), Image.Resampling.NEAREST)))
    return np.concatenate(pixels).reshape(-1, 3)
