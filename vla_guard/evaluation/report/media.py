"""An episode's video or frames, inside the page as far as there is room."""

import base64
import io
import math
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow.parquet as pq
from PIL import Image

from vla_guard.episodes.record import Episode

# Bytes of pictures in one report, which must still go through mail.
BUDGET = 10_000_000
# Of an episode's recorded frames, at most so many are kept, at this size in pixels and JPEG quality.
MOST_FRAMES, FRAME_SIZE, QUALITY = 60, 224, 60


def attach_media(pairs: list[tuple[Episode, dict[str, Any]]], folder: Path) -> None:
    """Add "video" or "frames" to each episode's entry, in the order given, until the budget is spent.

    A video past that is linked from `folder`, the report's, and plays while the run lies beside it.
    """
    room = BUDGET
    for episode, entry in pairs:
        video = _file_of(episode, "videos", ".mp4")
        if video and video.stat().st_size <= room:
            entry["video"] = _data_url("video/mp4", video.read_bytes())
            room -= video.stat().st_size
        elif video:
            entry["video"] = quote(Path(os.path.relpath(video, folder)).as_posix())
        elif room > 0:
            room -= _attach_frames(episode, entry)
        elif episode.frames or _file_with_frames(episode):
            entry["framesLeftOut"] = True


def _attach_frames(episode: Episode, entry: dict[str, Any]) -> int:
    """Returns the bytes that they take."""
    frames = episode.frames
    file = None if frames else _file_with_frames(episode)
    if file:
        frames = pq.read_table(file, columns=["frame"])["frame"].to_pylist()
    if not frames:
        return 0
    stride = math.ceil(len(frames) / MOST_FRAMES)
    wanted = {*range(0, len(frames), stride), len(frames) - 1, *(step for step, _ in entry["alarms"])}
    pictures = {step: _shrink(frames[step]) for step in sorted(wanted) if step < len(frames) and frames[step]}
    entry["frames"] = [[step, _data_url("image/jpeg", jpeg)] for step, jpeg in pictures.items()]
    return sum(map(len, pictures.values()))


def _file_of(episode: Episode, subfolder: str, suffix: str) -> Path | None:
    """The episode's file in its run's folder. A name that leads out of that folder finds nothing."""
    if episode.source is None or not (episode.source / subfolder).is_dir():
        return None
    file = episode.source / subfolder / f"{episode.name}{suffix}"
    is_inside = file.resolve().parent == episode.source.resolve() / subfolder
    return file if is_inside and file.is_file() else None


def _file_with_frames(episode: Episode) -> Path | None:
    file = _file_of(episode, "episodes", ".parquet")
    return file if file and "frame" in pq.read_schema(file).names else None


def _shrink(jpeg: bytes) -> bytes:
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    picture.thumbnail((FRAME_SIZE, FRAME_SIZE))
    smaller = io.BytesIO()
    picture.save(smaller, "JPEG", quality=QUALITY)
    return smaller.getvalue()


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
