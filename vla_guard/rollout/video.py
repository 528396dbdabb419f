"""An episode as an MP4, with its score drawn under the picture."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from vla_guard.core.verdict import Verdict

FPS = 20
# In pixels: the picture's side, and the height of the text under it.
WIDTH, FOOTER = 384, 64
# Where along the bar the threshold stands.
THRESHOLD_AT = 0.75


class VideoFrame(NamedTuple):
    """One step's picture, and what is written under it."""

    jpeg: bytes
    task: str
    step: int
    status: str
    verdict: Verdict | None


def encode(video_frames: Sequence[VideoFrame]) -> bytes:
    """The bytes of an MP4 file that plays in real time."""
    import imageio_ffmpeg

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "episode.mp4")
        writer = imageio_ffmpeg.write_frames(
            path, (WIDTH, WIDTH + FOOTER), fps=FPS, quality=7, output_params=["-preset", "veryfast"]
        )
        writer.send(None)
        for video_frame in video_frames:
            frame = draw(video_frame).tobytes()
            # How an episode ended stays up for a second.
            for _ in range(FPS if video_frame.status in ("success", "stopped") else 1):
                writer.send(frame)
        writer.close()
        return path.read_bytes()


def draw(video_frame: VideoFrame) -> Image.Image:
    """The picture, above the instruction, the step and a bar of the score against the threshold."""
    frame = Image.new("RGB", (WIDTH, WIDTH + FOOTER), "#1b1f24")
    frame.paste(Image.open(io.BytesIO(video_frame.jpeg)).resize((WIDTH, WIDTH), Image.Resampling.BICUBIC))
    pen, verdict = ImageDraw.Draw(frame), video_frame.verdict
    alarm = "   ALARM" if verdict and verdict.alarm else ""
    pen.text((10, WIDTH + 5), shorten(video_frame.task, 62), "#9aa4b1", ImageFont.load_default(13))
    status = f"step {video_frame.step}   {video_frame.status}{alarm}"
    pen.text((10, WIDTH + 22), status, "white", ImageFont.load_default(15))
    if verdict and verdict.threshold > 0:
        span, top = WIDTH - 20, WIDTH + 46
        filled = span * max(0.0, min(1.0, THRESHOLD_AT * verdict.score / verdict.threshold))
        pen.rectangle((10, top, 10 + span, top + 10), "#3a4049")
        pen.rectangle((10, top, 10 + filled, top + 10), "#e5534b" if verdict.alarm else "#539bf5")
        pen.rectangle((9 + span * THRESHOLD_AT, top - 3, 11 + span * THRESHOLD_AT, top + 13), "white")
    return frame
