"""Send recorded actions through the simulator again, with or without a guard."""

import argparse
import hashlib
import re
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import InputError, needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=Path, help="a run's folder, or a table that names each scene"
    )
    parser.add_argument(
        "--only", type=options.numbers, metavar="N", help="by position, from 0, such as 0,3,5-7"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="record the replay in this folder")
    options.add_playing(parser)


def main(args: argparse.Namespace) -> int:
    with needs_extra("sim"):
        from vla_guard.cli import output, playing
        from vla_guard.core.actions import AXES
        from vla_guard.episodes import Outcome, read_episodes
        from vla_guard.rollout import Job
        from vla_guard.sim.suites import check_scene

    playing.check_mujoco(allow_known_problems=True)
    plan, data = playing.make_plan(args), read_episodes(args.data)
    episodes = (
        data.labelled() if plan.guard else [e for e in data.episodes if e.outcome is not Outcome.CRASHED]
    )
    output.notes(data.notes + (data.check_guard(plan.guard) if plan.guard else []))
    if not episodes or (args.only and args.only[-1] >= len(episodes)):
        raise InputError(f"{args.data} has {len(episodes)} episodes to replay, counted from 0.")
    jobs = []
    for episode in [episodes[index] for index in args.only] if args.only else episodes:
        if episode.scene is None or episode.dof != len(AXES):
            raise InputError(
                f"Replay needs 7 actions and a suite, task_id and init_state; {episode.name} lacks some."
            )
        if args.out and not re.fullmatch(r"\w[\w .-]{0,150}", str(episode.name)):
            raise InputError(
                f"The episode {episode.name!r} cannot be a file's name. Rename it, or drop --out."
            )
        jobs.append(Job(episode.name, check_scene(episode.scene), episode))
    source = hashlib.sha256("".join(episode.fingerprint for episode in episodes).encode()).hexdigest()[:16]
    replayed = playing.play_and_record(args, jobs, plan, {"replay_of": source})
    if not plan.guard:
        pairs = zip(replayed, (job.recorded for job in jobs))
        if changed := sum((new.success, len(new)) != (old.success, len(old)) for new, old in pairs if old):
            output.notes([f"{changed} of {len(jobs)} ended otherwise than recorded. Is MuJoCo the same?"])
    return playing.summarise(replayed, args.json)
