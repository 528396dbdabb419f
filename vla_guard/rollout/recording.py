"""Playing jobs into a run's folder, so that the same call again plays only what is missing."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from vla_guard.core.errors import InputError, SetupError, needs_extra
from vla_guard.core.presets import LIBERO
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.evaluation.drift import DriftCheck
from vla_guard.rollout.attended import AttendedRun, was_unattended
from vla_guard.rollout.listener import RunListener
from vla_guard.rollout.mujoco_setup import check_resumable, current_setup, recorded_setup
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.playing import play

# So many in a row means that something is broken, not unlucky.
MAX_CRASHES_IN_A_ROW = 3


def play_and_record(
    jobs: list[Job],
    plan: Plan,
    out: Path | None,
    settings: dict[str, Any],
    listener: RunListener,
    *,
    port: int = 0,
    ray: str | None = None,
    any_mujoco: bool = False,
) -> list[Episode]:
    """Play the jobs that `out` lacks, and return all their episodes in order, without their frames.

    Args:
        jobs: The episodes that the run is to hold.
        plan: How to play them.
        out: The run's folder, or None to write nothing.
        settings: What decides an episode beyond `plan`. A folder with other settings is refused.
        listener: It is told how the run is going.
        port: The port of the operator's page. 0 takes any free one.
        ray: The address of a Ray cluster to play on.
        any_mujoco: Add to a run that was begun on another MuJoCo.
    """
    if (plan.video or plan.frames) and not out:
        raise InputError("--video and --frames need --out, the folder to keep them in.")
    with ExitStack() as stack:
        folder = stack.enter_context(_open_folder(out, settings, plan, any_mujoco, listener)) if out else None
        if folder:
            folder.set_guard(plan.guard)
        finished = folder.finished() if folder else {}
        done = {name: episode for name, episode in finished.items() if not was_unattended(episode)}
        waiting = [job for job in jobs if str(job.name) not in done]
        played_before = len(jobs) - len(waiting)
        results = _start(waiting, played_before, plan, listener, port, ray, stack)
        stack.enter_context(closing(results))
        listener.started(len(jobs), played_before)
        drift = DriftCheck(plan.guard)
        for episode in done.values():
            drift.add_episode(episode)
        crashes = 0
        recorded_models = {job.name: job.recorded.model for job in jobs if job.recorded}
        for episode, model, video in results:
            # A replay loads no model, but its actions are still those of the one that was recorded.
            model = model or recorded_models.get(episode.name)
            if folder:
                folder.write(episode, model, video)
            episode.frames, episode.model = None, model
            done[str(episode.name)] = episode
            if was_unattended(episode):
                continue
            listener.finished(episode)
            notice = drift.add_episode(episode)
            if notice:
                listener.note(notice)
            crashes = crashes + 1 if episode.error else 0
            if crashes == MAX_CRASHES_IN_A_ROW:
                raise SetupError(f"{crashes} episodes in a row crashed. Mend the cause, then run this again.")
    return [done[str(job.name)] for job in jobs]


def _open_folder(
    out: Path, settings: dict[str, Any], plan: Plan, any_mujoco: bool, listener: RunListener
) -> RunFolder:
    now = current_setup(plan.adapter)
    begun_on = recorded_setup(out) or now
    folder = RunFolder(out, settings | _settings_of(plan) | begun_on._asdict(), space=LIBERO)
    if not any_mujoco:
        check_resumable(out, begun_on, now)
    if not begun_on.same_as(now):
        listener.note(f"{out} was begun on {begun_on}. Any missing episodes are played on {now}.")
        folder.note_resumed_on(str(now))
    return folder


def _settings_of(plan: Plan) -> dict[str, Any]:
    return {
        "on_alarm": plan.on_alarm if plan.guard or plan.on_alarm == "handoff" else None,
        "retries": plan.most_retries or None,
        "run_on": plan.run_on or None,
        "operator": plan.operator if plan.on_alarm == "handoff" else None,
        "max_steps": plan.max_steps,
        "frames": plan.frames,
        "features": plan.features or None,
    }


def _start(
    jobs: list[Job],
    played_before: int,
    plan: Plan,
    listener: RunListener,
    port: int,
    ray: str | None,
    stack: ExitStack,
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
    return AttendedRun(jobs, plan, operator, listener, played_before).results()
