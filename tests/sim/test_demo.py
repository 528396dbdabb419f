import imageio_ffmpeg
from PIL import Image


def test_the_demo_leaves_a_success_alone_and_stops_a_failure(cli, tmp_path):
    result = cli("demo", "--out", "shown")
    assert result.status == 0
    for words in (
        "not OpenVLA",
        ": success after",
        ": stopped after",
        "and fails.",
        "--suite libero_spatial",
    ):
        assert words in result.out
    assert Image.open(tmp_path / "shown" / "scores.png").width > 1000
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "shown" / "demo.mp4")[1] > 2
