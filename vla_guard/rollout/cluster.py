"""Spreads episodes over a Ray cluster. Every result comes back here, so the nodes need no shared disk."""

import shutil
import tempfile
import uuid
import warnings
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError, RayTaskError

from vla_guard.core.errors import GuardWarning, SetupError, VlaGuardError
from vla_guard.episodes.record import Scene
from vla_guard.rollout.jobs import JobQueue
from vla_guard.rollout.loop import MAX_TRIES
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.playing import play

COPY_CHUNK_BYTES = 64 << 20
# How long to wait while no actor runs, because other jobs hold all of the cluster's GPUs or cores.
PLACEMENT_TIMEOUT_SECONDS = 60


class Report(NamedTuple):
    """An actor's next result, or None when it has no more, and what it warned of on the way."""

    result: Result | None
    warnings: list[str]


class SharedQueue:
    """Remembers who took each job, so that a dead actor's can be played again."""

    def __init__(self, jobs: list[Job]) -> None:
        self._queue = JobQueue(jobs)
        self._taken: dict[str, list[Job]] = {}

    def take(self, actor: str, previous: Scene | None) -> Job | None:
        job = self._queue.take(previous)
        if job:
            self._taken.setdefault(actor, []).append(job)
        return job

    def release(self, actor: str, finished: set[str | int]) -> None:
        self._queue.put_back(job for job in self._taken.pop(actor, []) if job.name not in finished)


class RolloutActor:
    """The Ray actor that plays episodes on one GPU, or on one core."""

    def __init__(self, run: str) -> None:
        self._copies = Path(tempfile.gettempdir(), f"vla-guard-{run}-{_node()}")
        self._results: Generator[Result, None, None] | None = None

    def locate(self) -> tuple[str, Path]:
        """This actor's node, and the folder there that takes copies of the checkpoint and the assets."""
        return _node(), self._copies

    def receive(self, name: Path, chunk: bytes, is_first: bool) -> None:
        """Add to a file. It starts afresh with its first chunk, in case a dead actor left a part of it."""
        (self._copies / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._copies / name).open("wb" if is_first else "ab") as file:
            file.write(chunk)

    def start(self, name: str, jobs: list[Job], plan: Plan, queue: Any, neighbours: int) -> None:
        def take_job(previous: Scene | None) -> Job | None:
            return ray.get(queue.take.remote(name, previous))

        # Nobody waits for this call, so loading is left to `next_report`, where an error is seen.
        self._play = partial(play, jobs, plan, take_job=take_job, neighbours=neighbours)

    def next_report(self) -> Report:
        with warnings.catch_warnings(record=True) as caught:
            self._results = self._results or self._play()
            result = next(self._results, None)
        ours = [warning for warning in caught if issubclass(warning.category, GuardWarning)]
        return Report(result, [str(warning.message) for warning in ours])

    def clean_up(self) -> None:
        shutil.rmtree(self._copies, ignore_errors=True)


class Cluster:
    """Asks for an actor on each GPU or core. Each starts as soon as the scheduler has placed it."""

    def __init__(self, jobs: list[Job], plan: Plan) -> None:
        self._resource = "CPU" if plan.device == "cpu" else "GPU"
        total = int(ray.cluster_resources().get(self._resource, 0))
        if not total:
            advice = " Add one, or pass --device cpu." if self._resource == "GPU" else ""
            raise SetupError(f"The Ray cluster has no {self._resource}.{advice}")
        if self._resource == "GPU":
            # Ray shows each actor its own GPU as the first. Its workers are fitted to its node.
            self._needs = {"num_gpus": 1, "num_cpus": 0}
            self._plan = replace(plan, device="cuda")
        else:
            self._needs = {"num_cpus": 1}
            self._plan = replace(plan, workers=plan.workers or 0)
        self._jobs = jobs
        self._size = min(total, len(jobs))
        self._run = uuid.uuid4().hex
        self._queue = ray.remote(num_cpus=0)(SharedQueue).remote(jobs)
        # Each actor's name and actor, by the pending call to it: `locate` at first, then `next_report`.
        self._unplaced: dict[Any, tuple[str, Any]] = {}
        self._playing: dict[Any, tuple[str, Any]] = {}
        # By node, an actor that can delete what was copied there.
        self._copied_to: dict[str, Any] = {}
        self._finished: set[str | int] = set()
        self._warned: set[str] = set()
        self._deaths = 0

    def play(self) -> Generator[Result, None, None]:
        try:
            for _ in range(self._size):
                self._request_actor()
            while self._playing or (self._unplaced and len(self._finished) < len(self._jobs)):
                result = self._handle(self._next_answer())
                if result:
                    yield result
        finally:
            for actor in self._copied_to.values():
                ray.wait([actor.clean_up.remote()], timeout=10)

    def _request_actor(self) -> None:
        actor = ray.remote(**self._needs)(RolloutActor).remote(self._run)
        self._unplaced[actor.locate.remote()] = uuid.uuid4().hex, actor

    def _next_answer(self) -> Any:
        timeout = None if self._playing else PLACEMENT_TIMEOUT_SECONDS
        ready, _ = ray.wait([*self._playing, *self._unplaced], timeout=timeout)
        if not ready:
            raise SetupError(
                f"No {self._resource} of the Ray cluster came free in {PLACEMENT_TIMEOUT_SECONDS} s. "
                "`ray status` shows what holds them. The same command again resumes."
            )
        return ready[0]

    def _handle(self, answer: Any) -> Result | None:
        is_placement = answer in self._unplaced
        name, actor = (self._unplaced if is_placement else self._playing).pop(answer)
        try:
            if is_placement:
                self._start(name, actor, *ray.get(answer))
                return None
            report = ray.get(answer)
        except RayActorError as error:
            self._replace_dead_actor(name, error)
            return None
        for message in report.warnings:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, GuardWarning, stacklevel=2)
        if report.result:
            self._finished.add(report.result.episode.name)
            self._playing[actor.next_report.remote()] = name, actor
        return report.result

    def _replace_dead_actor(self, name: str, error: RayActorError) -> None:
        self._deaths += 1
        if self._deaths > MAX_TRIES * self._size:
            raise SetupError(f"The cluster's actors keep dying: {error}") from error
        ray.get(self._queue.release.remote(name, self._finished))
        self._request_actor()

    def _start(self, name: str, actor: Any, node: str, copies_folder: Path) -> None:
        plan = self._plan if node == _node() else self._copy_folders(actor, node, copies_folder)
        resources = next(each["Resources"] for each in ray.nodes() if each["NodeID"] == node)
        neighbours = min(int(resources[self._resource]), self._size) - 1
        actor.start.remote(name, self._jobs, plan, self._queue, neighbours)
        self._playing[actor.next_report.remote()] = name, actor

    def _copy_folders(self, actor: Any, node: str, copies_folder: Path) -> Plan:
        """Copy the plan's folders to `node`, once, and return the plan that names the copies."""
        copies: dict[str, Any] = {}
        for field, path in (("checkpoint", self._plan.checkpoint), ("assets", self._plan.assets)):
            if path and Path(path).is_dir():
                name = Path(field, Path(path).name)
                copies[field] = str(copies_folder / name)
                if node not in self._copied_to:
                    _send(Path(path), name, actor)
        self._copied_to[node] = actor
        return replace(self._plan, **copies)


def play_on_cluster(address: str, jobs: list[Job], plan: Plan) -> Generator[Result, None, None]:
    """Play `jobs` on the Ray cluster at `address`, and yield each result as it finishes."""
    if not jobs:
        return
    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise SetupError(f"No Ray cluster answers at {address}. `ray start --head` starts one.") from error
    try:
        yield from Cluster(jobs, plan).play()
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, VlaGuardError) else error from None
    finally:
        ray.shutdown()


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def _send(folder: Path, name: Path, actor: Any) -> None:
    """In chunks, so that 15 GB of weights never sit in memory or in Ray's object store."""
    for path in filter(Path.is_file, folder.rglob("*")):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            with path.open("rb") as file:
                for number, chunk in enumerate(iter(partial(file.read, COPY_CHUNK_BYTES), b"")):
                    ray.get(actor.receive.remote(name / path.relative_to(folder), chunk, number == 0))
