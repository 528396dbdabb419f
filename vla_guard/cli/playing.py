"""What `run` and `replay` share: from options to a plan, and from results to a folder and a summary."""

import argparse
import hashlib
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rich.progress import MofNCompleteColumn, Progress

from vla_guard.cli import output
from vla_guard.core.errors import InputError, SetupError, needs_extra
from vla_guard.core.versions import GOOD_MUJOCO, installed, mujoco_crashes, mujoco_problem
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard
from vla_guard.handoff import Operator
from vla_guard.rollout import Job, Plan, Result, play

# So many in a row means that something is broken, not unlucky.
MAX_CRASHES_IN_A_ROW = 3


def make_plan(args: argparse.Namespace, **model: Any) -> Plan:
    if args.on_alarm in ("log", "stop") and not args.guard:
        raise InputError(f"--on-alarm {args.on_alarm} needs a --guard.")
    if (args.video or args.frames) and not args.out:
        raise InputError("--video and --frames need --out, the folder to keep them in.")
    return Plan(
        guard=Guard.load(args.guard) if args.guard else None,
        on_alarm=args.on_alarm or ("stop" if args.guard else "log"),
        operator=args.operator,
        operator_timeout=args.operator_timeout,
        max_steps=args.max_steps,
        video=args.video,
        frames=args.frames,
        assets=args.assets,
        workers=args.workers,
        **model,
    )


def check_mujoco(allow_known_problems: bool) -> None:
    version = installed("mujoco")
    if version and (problem := mujoco_problem(version)):
        if mujoco_crashes(version):
            raise SetupError(f"{problem}. Run: pip install mujoco=={GOOD_MUJOCO}")
        if not allow_known_problems:
            raise SetupError(
                f"{problem}. Run `pip install mujoco=={GOOD_MUJOCO}`, or go on with --any-mujoco."
            )


def play_and_record(
    args: argparse.Namespace, jobs: list[Job], plan: Plan, settings: dict[str, Any]
) -> list[Episode]:
    """The episodes of `jobs`, in their order. Those that the folder already holds are not played again."""
    settings |= {
        "guard": args.guard and hashlib.sha256(Path(args.guard).read_bytes()).hexdigest()[:16],
        "on_alarm": plan.on_alarm if plan.guard or args.on_alarm else None,
        "operator": plan.operator if plan.on_alarm == "handoff" else None,
        "max_steps": plan.max_steps,
        "frames": plan.frames,
        "mujoco": installed("mujoco"),
    }
    with ExitStack() as stack:
        folder = stack.enter_context(RunFolder(args.out, settings)) if args.out else None
        done = folder.finished() if folder else {}
        waiting = [job for job in jobs if str(job.name) not in done]
        results = stack.enter_context(closing(_start(args, waiting, plan, stack)))
        progress = stack.enter_context(
            Progress(
                *Progress.get_default_columns(), MofNCompleteColumn(), console=output.err, transient=True
            )
        )
        bar, crashes = progress.add_task("episodes", total=len(jobs), completed=len(jobs) - len(waiting)), 0
        for episode, model, video in results:
            if folder:
                folder.write(episode, model, video)
            done[str(episode.name)] = episode
            episode.frames = None
            progress.advance(bar)
            output.err.print(output.plain(describe(episode)), soft_wrap=True)
            if (crashes := crashes + 1 if episode.error else 0) == MAX_CRASHES_IN_A_ROW:
                raise SetupError(f"{crashes} episodes in a row crashed. Mend the cause, then run this again.")
    return [done[str(job.name)] for job in jobs]


def open_operator(port: int, stack: ExitStack) -> Any:
    with needs_extra("web"):
        from vla_guard.handoff.browser import BrowserOperator

    operator = stack.enter_context(BrowserOperator(port))
    output.err.print(f"The operator's page: {operator.url}", style="bold", soft_wrap=True)
    return operator


def describe(episode: Episode) -> str:
    alarms = "".join(f". Alarm at step {alarm.step}, {alarm.reason}" for alarm in episode.alarms)
    ending = (
        f" ({'success' if episode.success else 'failure'})" if episode.outcome is Outcome.ASSISTED else ""
    )
    error = f". {episode.error}" if episode.error else ""
    return f"{episode.name}: {episode.outcome.value}{ending} after {len(episode)} steps{alarms}{error}"


def summarise(episodes: list[Episode], as_json: bool) -> int:
    """Print the totals, and return the exit status: 1 if anything crashed."""
    rows: list[dict[str, Any]] = [
        {
            "episode": episode.name,
            "success": episode.success,
            "steps": len(episode),
            "outcome": episode.outcome.value,
            "alarm_step": episode.alarms[0].step if episode.alarms else None,
            "operator_steps": 0 if episode.intervention is None else int(episode.intervention.sum()),
            "error": episode.error,
        }
        for episode in episodes
    ]
    outcomes = Counter(row["outcome"] for row in rows)
    played = [row for row in rows if not row["error"]]
    totals = {
        "success_rate": sum(row["success"] for row in played) / max(len(played), 1),
        "operator_episode_share": sum(row["operator_steps"] > 0 for row in played) / max(len(played), 1),
        "operator_step_share": sum(r["operator_steps"] for r in played)
        / max(sum(r["steps"] for r in played), 1),
    }
    if as_json:
        output.print_json({**totals, "outcomes": outcomes, "episodes": rows})
    else:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        output.say(f"{len(rows)} episodes: {counts}. The task was done in {totals['success_rate']:.1%}.")
        if totals["operator_step_share"]:
            share = "{operator_episode_share:.0%} of episodes and {operator_step_share:.0%} of steps".format(
                **totals
            )
            output.say(f"The operator was needed in {share}.")
    return int(len(played) < len(rows))


def _start(
    args: argparse.Namespace, jobs: list[Job], plan: Plan, stack: ExitStack
) -> Generator[Result, None, None]:
    if getattr(args, "ray", None):
        if plan.live:
            raise InputError(
                "An operator's page cannot follow a cluster. Drop --ray, or use --operator scripted."
            )
        with needs_extra("cluster"):
            from vla_guard.rollout.cluster import play_on_cluster

        return play_on_cluster(args.ray, jobs, plan)
    operator: Operator | None = open_operator(args.port, stack) if plan.live and jobs else None
    return play(jobs, plan, operator)
