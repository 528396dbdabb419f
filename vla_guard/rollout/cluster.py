"""Spreads episodes over a Ray cluster. Every result comes back here, so the nodes need no shared disk."""

import shutil
import tempfile
import uuid
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from vla_guard.core.errors import SetupError, VlaGuardError
from vla_guard.episodes.record import Scene
from vla_guard.rollout import Job, Plan, Result, play
from vla_guard.rollout.jobs import JobQueue
from vla_guard.rollout.loop import MAX_TRIES

CHUNK = 64 << 20


class SharedQueue:
    """Remembers who took each job, so that a dead player's can be played again."""

    def __init__(self, jobs: list[Job]) -> None:
        self._queue = JobQueue(jobs)
        self._taken: dict[str, list[Job]] = {}

    def take(self, player: str, previous: Scene | None) -> Job | None:
        if job := self._queue.take(previous):
            self._taken.setdefault(player, []).append(job)
        return job

    def release(self, player: str, finished: set[str | int]) -> None:
        self._queue.put_back(job for job in self._taken.pop(player, []) if job.name not in finished)


class RolloutActor:
    """One GPU's share of the run, or one core's."""

    def __init__(self, run: str) -> None:
        self._inbox = Path(tempfile.gettempdir(), f"vla-guard-{run}-{_node()}")

    def locate(self) -> tuple[str, Path]:
        return _node(), self._inbox

    def receive(self, name: Path, chunk: bytes) -> None:
        (self._inbox / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._inbox / name).open("ab") as file:
            file.write(chunk)

    def start(self, name: str, jobs: list[Job], plan: Plan, queue: Any) -> None:
        self._results = play(jobs, plan, take_job=lambda previous: ray.get(queue.take.remote(name, previous)))

    def next_result(self) -> Result | None:
        return next(self._results, None)

    def clean_up(self) -> None:
        shutil.rmtree(self._inbox, ignore_errors=True)


class Cluster:
    def __init__(self, jobs: list[Job], plan: Plan) -> None:
        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        on_gpu = plan.device != "cpu"
        if not (gpus if on_gpu else cpus):
            raise SetupError(
                f"The Ray cluster has no {'GPU. Add one, or pass --device cpu' if on_gpu else 'CPU'}."
            )
        if on_gpu:
            # Ray shows each player its own GPU as the first, and the node's cores are shared between them.
            self._needs = {"num_gpus": 1, "num_cpus": 0}
            self._plan = replace(plan, device="cuda", workers=plan.workers or max(1, cpus // gpus - 1))
        else:
            self._needs = {"num_cpus": 1}
            self._plan = replace(plan, workers=plan.workers or 0)
        self._jobs, self._size, self._run = jobs, min(gpus if on_gpu else cpus, len(jobs)), uuid.uuid4().hex
        self._queue = ray.remote(num_cpus=0)(SharedQueue).remote(jobs)
        self._asked: dict[Any, tuple[str, Any]] = {}
        self._supplied: dict[str, Any] = {}

    def play(self) -> Generator[Result, None, None]:
        finished: set[str | int] = set()
        deaths = 0
        try:
            for _ in range(self._size):
                self._add_player()
            while self._asked:
                (answer,), _ = ray.wait(list(self._asked))
                name, player = self._asked.pop(answer)
                try:
                    result = ray.get(answer)
                except RayActorError as error:
                    if (deaths := deaths + 1) > MAX_TRIES * self._size:
                        raise SetupError(f"The cluster's players keep dying: {error}") from error
                    ray.get(self._queue.release.remote(name, finished))
                    self._add_player()
                    continue
                if result:
                    finished.add(result.episode.name)
                    self._asked[player.next_result.remote()] = name, player
                    yield result
        finally:
            for player in self._supplied.values():
                ray.wait([player.clean_up.remote()], timeout=10)

    def _add_player(self) -> None:
        name = uuid.uuid4().hex
        player = ray.remote(**self._needs)(RolloutActor).remote(self._run)
        node, inbox = ray.get(player.locate.remote())
        plan = self._plan
        if node != _node():
            folders = {"checkpoint": plan.checkpoint, "assets": plan.assets}
            local = {field: Path(path) for field, path in folders.items() if path and Path(path).is_dir()}
            if node not in self._supplied:
                for field, folder in local.items():
                    _send(folder, Path(field, folder.name), player)
            self._supplied[node] = player
            moved: dict[str, Any] = {
                field: str(inbox / field / folder.name) for field, folder in local.items()
            }
            plan = replace(plan, **moved)
        player.start.remote(name, self._jobs, plan, self._queue)
        self._asked[player.next_result.remote()] = name, player


def play_on_cluster(address: str, jobs: list[Job], plan: Plan) -> Generator[Result, None, None]:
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


def _send(folder: Path, name: Path, player: Any) -> None:
    """In chunks, so that 15 GB of weights never sit in memory or in Ray's object store."""
    for path in filter(Path.is_file, folder.rglob("*")):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            with path.open("rb") as file:
                while chunk := file.read(CHUNK):
                    ray.get(player.receive.remote(name / path.relative_to(folder), chunk))
