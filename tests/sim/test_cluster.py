"""A cluster whose scheduler is mocked: it runs a player in this process, or never finds room for it."""

import warnings
from types import SimpleNamespace

import pytest

from vla_guard import GuardWarning, SetupError
from vla_guard.episodes import Scene
from vla_guard.rollout import Job, Plan, Result, cluster

JOBS = [Job(number, Scene("demo", 0, number, 0)) for number in range(4)]


class Handle:
    """An actor's handle. Its answers are functions, which `get` calls."""

    def __init__(self, actor, placed):
        self.actor, self.placed = actor, placed

    def __getattr__(self, name):
        def remote(*arguments):
            result = getattr(self.actor, name)(*arguments)

            def answer():
                return result

            answer.ready = self.placed
            return answer

        return SimpleNamespace(remote=remote)


@pytest.fixture
def gpus(monkeypatch):
    """One node with four GPUs, of which `free` are."""
    gpus = SimpleNamespace(free=4, started=[])

    def remote(num_cpus, num_gpus=0):
        gpus.free -= num_gpus
        placed = gpus.free >= 0
        return lambda kind: SimpleNamespace(remote=lambda *arguments: Handle(kind(*arguments), placed))

    def wait(answers, timeout):
        ready = [answer for answer in answers if answer.ready][:1]
        assert ready or timeout, "this would wait for ever"
        return ready, []

    def play(jobs, plan, take_job, neighbours):
        gpus.started.append((plan.workers, neighbours))
        warnings.warn("Decoding by CUDA graph is off", GuardWarning, stacklevel=1)
        warnings.warn("Another library is deprecating something", FutureWarning, stacklevel=1)
        return (Result(SimpleNamespace(name=job.name)) for job in iter(lambda: take_job(None), None))

    resources = {"CPU": 64, "GPU": 4}
    scheduler = SimpleNamespace(
        remote=remote,
        wait=wait,
        get=lambda answer: answer(),
        cluster_resources=lambda: resources,
        nodes=lambda: [{"NodeID": "only", "Resources": resources}],
    )
    monkeypatch.setattr(cluster, "ray", scheduler)
    monkeypatch.setattr(cluster, "play", play)
    monkeypatch.setattr(cluster, "_node", lambda: "only")
    return gpus


@pytest.mark.parametrize("free", [1, 4])
def test_the_free_gpus_play_everything_and_their_warnings_are_shown_once(gpus, free):
    gpus.free = free
    with pytest.warns(UserWarning, match="CUDA graph is off") as shown:
        results = list(cluster.Cluster(JOBS, Plan("demo", "cuda")).play())
    assert sorted(result.episode.name for result in results) == [0, 1, 2, 3]
    assert len(shown) == 1
    # Each fits its own workers, to a quarter of the node.
    assert gpus.started == [(None, 3)] * len(gpus.started)


def test_with_every_gpu_busy_the_wait_ends(gpus):
    gpus.free = 0
    with pytest.raises(SetupError, match="ray status"):
        list(cluster.Cluster(JOBS, Plan("demo", "cuda")).play())
