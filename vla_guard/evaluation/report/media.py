"""An episode's video or frames, inside the page as far as there is room."""

import base64
import io
import math
import os
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

import pyarrow.parquet as pq
from PIL import Image

from vla_guard.episodes.record import Episode
from vla_guard.evaluation.details import EpisodeDetail

# Bytes of pictures in one report, which must stay small enough to send by email.
BUDGET = 10_000_000
# Of an episode's recorded frames, at most so many are kept, at this size in pixels and JPEG quality.
MOST_FRAMES, FRAME_SIZE, QUALITY = 60, 224, 60


class Media(TypedDict, total=False):
    """An episode's pictures: a video's URL, or frames as (step, URL), or word that there was no room."""

    video: str
    frames: list[tuple[int, str]]
    framesLeftOut: bool


def collect_media(details: list[EpisodeDetail], folder: Path) -> dict[Episode, Media]:
    """Each episode's video or frames, in the order given, until the budget is spent.

    A video past that is linked from `folder`, the report's, and plays while the run lies where it did.
    """
    room = BUDGET
    media: dict[Episode, Media] = {}
    for detail in details:
        episode = detail.episode
        video = _file_of(episode, "videos", ".mp4")
        if video and video.stat().st_size <= room:
            media[episode] = Media(video=data_url("video/mp4", video.read_bytes()))
            room -= video.stat().st_size
        elif video:
            media[episode] = Media(video=quote(Path(os.path.relpath(video, folder)).as_posix()))
        elif room > 0:
            frames = _some_frames(detail)
            media[episode] = Media(frames=[(step, data_url("image/jpeg", jpeg)) for step, jpeg in frames])
            room -= sum(len(jpeg) for _, jpeg in frames)
        elif episode.frames or _file_with_frames(episode):
            media[episode] = Media(framesLeftOut=True)
    return media


def _some_frames(detail: EpisodeDetail) -> list[tuple[int, bytes]]:
    """Evenly spaced frames, and those at the alarms and the end, each with its step."""
    frames = detail.episode.frames
    file = None if frames else _file_with_frames(detail.episode)
    if file:
        frames = pq.read_table(file, columns=["frame"])["frame"].to_pylist()
    if not frames:
        return []
    stride = math.ceil(len(frames) / MOST_FRAMES)
    wanted = {*range(0, len(frames), stride), len(frames) - 1, *(alarm.step for alarm in detail.alarms)}
    return [(step, _shrink(frames[step])) for step in sorted(wanted) if step < len(frames) and frames[step]]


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


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
