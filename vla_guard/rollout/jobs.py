"""The episodes that are still to be played."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from vla_guard.episodes.record import Scene
from vla_guard.rollout.plan import Job


class JobQueue:
    """Keeps each simulator on one task for as long as it can, since loading another takes seconds."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting: dict[tuple[str, int], deque[Job]] = defaultdict(deque)
        self._simulators = Counter[tuple[str, int]]()
        self.put_back(jobs)

    def take(self, previous: Scene | None) -> Job | None:
        """The next job for a simulator that last played `previous`, or None if none is left."""
        task = (previous.suite, previous.task_id) if previous else None
        if task not in self._waiting:
            if not self._waiting:
                return None
            # The task with the most jobs for each simulator that has gone to it.
            task = max(self._waiting, key=lambda key: len(self._waiting[key]) / (1 + self._simulators[key]))
            self._simulators[task] += 1
        job = self._waiting[task].popleft()
        if not self._waiting[task]:
            del self._waiting[task]
        return job

    def put_back(self, jobs: Iterable[Job]) -> None:
        """Add `jobs` to the queue."""
        for job in jobs:
            self._waiting[job.scene.suite, job.scene.task_id].append(job)
