"""Play and record episodes in LIBERO or the demo's scene. The same command again resumes."""

import argparse
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import InputError, needs_extra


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
    parser.add_argument("--any-mujoco", action="store_true", help="go on with a MuJoCo that lowers success")
    options.add_model(parser)
    options.add_playing(parser)


def main(args: argparse.Namespace) -> int:
    with needs_extra("sim"):
        from vla_guard.cli import playing
        from vla_guard.rollout import Job
        from vla_guard.sim.suites import DEMO, find_suite

    suite = find_suite(args.suite)
    if not (checkpoint := args.checkpoint or suite.checkpoint):
        raise InputError(f"{suite.name} has no official checkpoint. Name one with --checkpoint.")
    if checkpoint != DEMO and Path(checkpoint).expanduser().is_dir():
        checkpoint = str(Path(checkpoint).expanduser().resolve())
    playing.check_mujoco(args.any_mujoco or suite.name == DEMO)
    device = options.device_for(args, checkpoint)
    dtype = args.dtype or ("float32" if device == "cpu" else "bfloat16")
    model = {"checkpoint": checkpoint, "unnorm_key": args.unnorm_key, "dtype": dtype}
    plan = playing.make_plan(
        args, **model, device=device, batch_size=args.batch_size, allow_other_model=args.allow_other_model
    )
    jobs = [Job(scene.name, scene) for scene in suite.scenes(args.tasks, args.episodes)]
    return playing.summarise(
        playing.play_and_record(args, jobs, plan, {"suite": suite.name, **model}), args.json
    )
