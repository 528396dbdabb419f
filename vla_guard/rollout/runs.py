"""`run` and `replay`, as the commands of those names call them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_guard.core.errors import InputError
from vla_guard.core.presets import LIBERO
from vla_guard.core.space_file import SpaceLike
from vla_guard.episodes import Data, Episode, Outcome, as_dataset
from vla_guard.episodes.matching import match_guard
from vla_guard.guard import Guard
from vla_guard.guard.file import find_guard
from vla_guard.handoff.notify import as_notifier
from vla_guard.rollout.mujoco_setup import current_setup, with_recorded_adapter
from vla_guard.rollout.plan import Job, Plan
from vla_guard.rollout.playing import default_dtype
from vla_guard.rollout.recording import RunListener, play_and_record
from vla_guard.scoring.kinds import OwnScores
from vla_guard.sim.suites import DEMO, check_scene, find_suite


def run(
    suite: str,
    out: str | Path | None = None,
    *,
    checkpoint: str | Path | None = None,
    tasks: Sequence[int] | None = None,
    episodes: int | Sequence[int] | None = None,
    guard: Guard | str | Path | None = None,
    on_alarm: str | None = None,
    scores: OwnScores = (),
    device: str | None = None,
    dtype: str | None = None,
    any_mujoco: bool = False,
    port: int = 0,
    ray: str | None = None,
    listener: RunListener | None = None,
    **options: Any,
) -> list[Episode]:
    """Play a suite's episodes by OpenVLA's official protocol. The same call again resumes.

    Args:
        suite: "libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90" or "demo".
        out: The run's folder. Without one, nothing is written.
        checkpoint: A Hub id or a folder. It defaults to the suite's official one.
        tasks: The numbers of the tasks to play. It defaults to all.
        episodes: How many episodes of each task to play, or their numbers. It defaults to 50.
        guard: A guard, its file, or a suite's name. A guard's `on_alarm` callback is called.
        on_alarm: "log", "stop", "retry" or "handoff". With a guard it defaults to "stop".
        scores: The classes of your own scores, if the guard's file uses any.
        device: Where the model runs. It defaults to "cuda", or to "cpu" for the demo's policy.
        dtype: The model's precision. It defaults to "bfloat16", to "float16" on cards before Ampere, and to
            "float32" on the CPU.
        any_mujoco: Resume a run that was begun on another MuJoCo release, which is otherwise refused.
        port: The port of the operator's page. 0 takes any free one.
        ray: The address of a Ray cluster to play on.
        listener: A `RunListener`, which is told how the run is going.
        options: Any other field of `vla_guard.rollout.Plan`, such as `workers`, `video`, `retries`, or
            `notify`, which may also be a URL.

    Returns:
        The episodes, by task and then by initial state.
    """
    found = find_suite(suite)
    location = str(checkpoint or found.checkpoint or "")
    if not location:
        raise InputError(f"{found.name} has no official checkpoint. Name one with --checkpoint.")
    if location != DEMO and Path(location).expanduser().is_dir():
        location = str(Path(location).expanduser().resolve())
    device = device or ("cpu" if location == DEMO else "cuda")
    plan = _plan(guard, on_alarm, scores, checkpoint=location, device=device, dtype=dtype, **options)

    if isinstance(episodes, int) and episodes < 1:
        raise InputError(f"episodes must be 1 or more, not {episodes}.")
    scenes = found.scenes(tasks, range(episodes) if isinstance(episodes, int) else episodes)
    if not dtype:
        # A cluster's GPUs are not here to ask, and all must use the same precision.
        dtype = "bfloat16" if ray and device != "cpu" else default_dtype(device)
        plan = replace(plan, dtype=dtype)
    settings = {
        "suite": found.name,
        "checkpoint": location,
        "unnorm_key": plan.unnorm_key,
        "dtype": dtype,
        "guard": _guard_digest(guard),
    }
    jobs = [Job(scene.name, scene) for scene in scenes]
    folder = Path(out) if out else None
    return play_and_record(
        jobs, plan, folder, settings, listener or RunListener(), port=port, ray=ray, any_mujoco=any_mujoco
    )


def replay(
    data: Data,
    out: str | Path | None = None,
    *,
    only: Sequence[int | str] | None = None,
    guard: Guard | str | Path | None = None,
    on_alarm: str | None = None,
    scores: OwnScores = (),
    space: SpaceLike | None = None,
    port: int = 0,
    listener: RunListener | None = None,
    **options: Any,
) -> list[Episode]:
    """Send recorded actions through the simulator again. The same call again resumes.

    Args:
        data: A run's folder, or a table that names each episode's scene.
        out: The folder to record the replay in. Without one, nothing is written.
        only: Which episodes: numbers count them from 0, and text is an episode's name.
        guard: A guard, its file, or a suite's name.
        on_alarm: What to do at an alarm, as for `run`. With a guard it defaults to "stop".
        scores: The classes of your own scores, if the guard's file uses any.
        space: What the actions mean, for data that does not say.
        port: The port of the operator's page. 0 takes any free one.
        listener: A `RunListener`, which is told how the replay is going.
        options: Any other field of `vla_guard.rollout.Plan`, such as `workers` or `video`.

    Returns:
        The replayed episodes, in the order of `only`, or else of `data`.
    """
    listener = listener or RunListener()
    plan = _plan(guard, on_alarm, scores, **options)
    dataset = as_dataset(data, space)
    recorded = [episode for episode in dataset.episodes if episode.outcome is not Outcome.CRASHED]
    for episode in recorded:
        if len(episode) and episode.dof != LIBERO.dof:
            raise InputError(f"Replay needs {LIBERO.dof} axes, and {episode.name} has {episode.dof}.")
    notes = match_guard(dataset, plan.guard).notes if plan.guard else dataset.notes
    for note in notes:
        listener.note(note)
    converted = dataset.converted_to(LIBERO).episodes
    recorded = [episode for episode in converted if episode.outcome is not Outcome.CRASHED]

    jobs = [_replay_job(episode, must_name_a_file=bool(out)) for episode in _select(recorded, only)]
    plan = with_recorded_adapter(plan, jobs)
    source = _digest("".join(episode.fingerprint for episode in recorded).encode())
    settings = {"replay_of": source, "guard": _guard_digest(guard)}
    replayed = play_and_record(jobs, plan, Path(out) if out else None, settings, listener, port=port)
    changed = sum(_ended_otherwise(new, job.recorded) for new, job in zip(replayed, jobs))
    if changed and not plan.guard:
        listener.note(
            f"{changed} of {len(jobs)} ended otherwise than recorded. A replay is exact only on the "
            f"recording's own MuJoCo release, and this is {current_setup(plan.adapter)}."
        )
    return replayed


def _plan(guard: Guard | str | Path | None, on_alarm: str | None, scores: OwnScores, **fields: Any) -> Plan:
    if on_alarm in ("log", "stop", "retry") and guard is None:
        raise InputError(f"--on-alarm {on_alarm} needs a --guard.")
    if fields.get("retries") and guard is None:
        raise InputError("--retries needs a --guard.")
    fields["notify"] = as_notifier(fields.get("notify"))
    if isinstance(guard, str | Path):
        guard = Guard.load(guard, scores=scores)
    if guard:
        guard.copy().declare_space(LIBERO)
    return Plan(guard=guard, on_alarm=on_alarm or ("stop" if guard else "log"), **fields)


def _select(episodes: list[Episode], only: Sequence[int | str] | None) -> list[Episode]:
    if not episodes:
        raise InputError("There are no episodes to replay.")
    by_name = {str(episode.name): episode for episode in episodes}
    chosen = []
    for wanted in range(len(episodes)) if only is None else only:
        if isinstance(wanted, str) and wanted not in by_name:
            raise InputError(f"There is no episode named {wanted!r}. The first is {episodes[0].name}.")
        if not isinstance(wanted, str) and not 0 <= wanted < len(episodes):
            raise InputError(f"There is no episode {wanted}: they run from 0 to {len(episodes) - 1}.")
        chosen.append(by_name[wanted] if isinstance(wanted, str) else episodes[wanted])
    return list(dict.fromkeys(chosen))


def _replay_job(episode: Episode, must_name_a_file: bool) -> Job:
    if episode.scene is None or not episode.scene.suite:
        raise InputError(f"Replay needs a suite, task_id and init_state, and {episode.name} lacks some.")
    if must_name_a_file and not re.fullmatch(r"\w[\w .-]{0,150}", str(episode.name)):
        raise InputError(f"The episode {episode.name!r} cannot be a file's name. Rename it, or drop --out.")
    return Job(episode.name, check_scene(episode.scene), episode)


def _ended_otherwise(replayed: Episode, recorded: Episode | None) -> bool:
    return recorded is not None and (replayed.success, len(replayed)) != (recorded.success, len(recorded))


def _guard_digest(guard: Guard | str | Path | None) -> str | None:
    """What a run's folder remembers of its guard, so that it is not resumed with another."""
    if isinstance(guard, Guard):
        return _digest(repr([(rule.scorer.kind, rule.threshold) for rule in guard.rules]).encode())
    return None if guard is None else _digest(find_guard(guard).read_bytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
