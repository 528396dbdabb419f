"""The demo in the terminal: a live score, then what happened."""

import time
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn

from vla_guard.cli import output, run_output
from vla_guard.core.files import write_atomically
from vla_guard.demo.episodes import Demo, play_with_a_person
from vla_guard.demo.picture import draw_scores
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.video import encode

STAND_IN = (
    "This is a small stand-in with OpenVLA's architecture, not OpenVLA. "
    "Its episodes run live, and its failures are its own."
)
REAL_COMMANDS = (
    "vla-guard run --suite libero_spatial --guard libero_spatial --run-on 0.2 --out runs/guarded",
    "vla-guard evaluate runs/guarded",
)


def show(out: Path) -> None:
    """Play the demo, and write its plot and its video into `out`."""
    output.say(STAND_IN, "bold")
    out.mkdir(parents=True, exist_ok=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24, complete_style="blue", finished_style="red"),
    )
    with Progress(*columns, console=output.out, transient=True) as progress:
        meter = progress.add_task("Loading the policy and the scene", total=None)

        def watch(attempt: Attempt) -> None:
            _, score, threshold, *_ = attempt.guard.verdict
            text = f"step {len(attempt):3}  score {score:.2f}  threshold {threshold:.2f}"
            progress.reset(meter, total=100, completed=int(100 * min(score / threshold, 1)), description=text)

        demo = Demo()
        for episode, left_alone in demo.guarded_episodes(watch):
            output.say()
            output.say(run_output.describe(episode), "red" if episode.alarms else None)
            if left_alone is not episode:
                fate = "succeeds, so that was a false alarm" if left_alone.success else "fails"
                output.say(f"Left alone, the same episode runs for {len(left_alone)} steps and {fate}.")
        progress.update(meter, total=None, description="Rendering the video")
        videos = demo.render_videos()
    write_atomically(out / "demo.mp4", encode([frame for video in videos for frame in video]))
    write_atomically(out / "scores.png", draw_scores(demo.shown, videos, demo.guard.threshold))

    output.say()
    output.say(demo.summary(), "bold")
    output.say(f"The plot: {out / 'scores.png'}")
    output.say(f"The video: {out / 'demo.mp4'}")
    output.say("Take over yourself with: vla-guard demo --handoff")
    output.say()
    output.say("With a CUDA GPU, guard the real OpenVLA:")
    for command in REAL_COMMANDS:
        output.say(f"    {command}")


def hand_over(out: Path, port: int) -> None:
    """Play the demo's episodes, and hand the arm to the operator's page at each alarm."""
    folder = out / time.strftime("handoff-%Y%m%d-%H%M%S")
    output.say(STAND_IN, "bold")
    output.say(f"Each episode is saved in {folder} as it ends. Ctrl-C ends the demo.")
    with run_output.ProgressBar() as progress:
        episodes = play_with_a_person(folder, progress, port)
    run_output.summarise(episodes, as_json=False)
