"""Playing jobs into a run's folder, so that the same call again plays only what is missing."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from vla_guard.core.errors import InputError, SetupError, needs_extra
from vla_guard.core.space import LIBERO
from vla_guard.core.versions import installed
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.playing import play

# So many in a row means that something is broken, not unlucky.
MAX_CRASHES_IN_A_ROW = 3


class RunListener:
    """Told how a run is going. The command line's shows a progress bar; this one says only what it must."""

    def started(self, total: int, done: int) -> None:
        """The run has `total` episodes, of which the folder holds `done` already."""

    def finished(self, episode: Episode) -> None:
        """An episode is over, and is written."""

    def page_is_ready(self, url: str) -> None:
        print(f"The operator's page: {url}", file=sys.stderr)

    def note(self, text: str) -> None:
        print(f"note: {text}", file=sys.stderr)


def play_and_record(
    jobs: list[Job],
    plan: Plan,
    out: Path | None,
    settings: dict[str, Any],
    listener: RunListener,
    *,
    port: int = 0,
    ray: str | None = None,
) -> list[Episode]:
    """The episodes of `jobs`, in their order and without their frames.

    Args:
        out: The run's folder, or None to write nothing.
        settings: What decides an episode beyond `plan`. A folder with other settings is refused.
        port: Of the operator's page. 0 is any free one.
        ray: The address of a Ray cluster to play on.
    """
    if (plan.video or plan.frames) and not out:
        raise InputError("--video and --frames need --out, the folder to keep them in.")
    with ExitStack() as stack:
        folder = None
        if out:
            folder = stack.enter_context(RunFolder(out, settings | _settings_of(plan), space=LIBERO))
        done = folder.finished() if folder else {}
        waiting = [job for job in jobs if str(job.name) not in done]
        results = stack.enter_context(closing(_start(waiting, plan, listener, port, ray, stack)))
        listener.started(len(jobs), len(jobs) - len(waiting))
        crashes = 0
        for episode, model, video in results:
            if folder:
                folder.write(episode, model, video)
            episode.frames, episode.model = None, model
            done[str(episode.name)] = episode
            listener.finished(episode)
            crashes = crashes + 1 if episode.error else 0
            if crashes == MAX_CRASHES_IN_A_ROW:
                raise SetupError(f"{crashes} episodes in a row crashed. Mend the cause, then run this again.")
    return [done[str(job.name)] for job in jobs]


def _settings_of(plan: Plan) -> dict[str, Any]:
    return {
        "on_alarm": plan.on_alarm if plan.guard or plan.on_alarm == "handoff" else None,
        "run_on": plan.run_on or None,
        "operator": plan.operator if plan.on_alarm == "handoff" else None,
        "max_steps": plan.max_steps,
        "frames": plan.frames,
        "features": plan.features or None,
        "mujoco": installed("mujoco"),
    }


def _start(
    jobs: list[Job], plan: Plan, listener: RunListener, port: int, ray: str | None, stack: ExitStack
) -> Generator[Result, None, None]:
    if ray:
        if plan.live:
            raise InputError(
                "An operator's page cannot follow a cluster. Drop --ray, or use --operator scripted."
            )
        with needs_extra("cluster"):
            from vla_guard.rollout.cluster import play_on_cluster

        return play_on_cluster(ray, jobs, plan)
    if not (plan.live and jobs):
        return play(jobs, plan)
    with needs_extra("web"):
        from vla_guard.handoff.browser import BrowserOperator

    operator = stack.enter_context(BrowserOperator(port))
    listener.page_is_ready(operator.url)
    return play(jobs, plan, operator)
