"""Play and record episodes in LIBERO or the demo's scene. The same command again resumes."""

import argparse
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        required=True,
        help="libero_spatial, libero_object, libero_goal, libero_10, libero_90 or demo",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run's folder")
    parser.add_argument("--checkpoint", help="a Hub id or a folder (default: the suite's official one)")
    parser.add_argument(
        "--unnorm-key", metavar="KEY", help="whose action statistics to use (default: the suite's)"
    )
    parser.add_argument("--tasks", type=options.numbers, metavar="IDS", help="such as 0,3,5-7 (default: all)")
    parser.add_argument(
        "--episodes",
        type=options.count_or_numbers,
        metavar="N|IDS",
        help="of each task: how many, such as 10, or which, such as 25-49 (default: 50)",
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="spread the episodes over this Ray cluster")
    parser.add_argument("--any-mujoco", action="store_true", help="resume a run begun on another MuJoCo")
    parser.add_argument("--features", action="store_true", help="record the model's last hidden state")
    options.add_model(parser)
    options.add_playing(parser)


def main(args: argparse.Namespace) -> int:
    with needs_extra("sim"):
        from vla_guard.cli import run_output
        from vla_guard.rollout.runs import run

    with run_output.ProgressBar() as progress:
        episodes = run(
            args.suite,
            args.out,
            checkpoint=args.checkpoint,
            unnorm_key=args.unnorm_key,
            tasks=args.tasks,
            episodes=args.episodes,
            device=args.device,
            dtype=args.dtype,
            batch_size=args.batch_size,
            allow_other_model=args.allow_other_model,
            features=args.features,
            any_mujoco=args.any_mujoco,
            ray=args.ray,
            listener=progress,
            **options.playing_options(args),
        )
    return run_output.summarise(episodes, args.json, args.guard, args.scores)
