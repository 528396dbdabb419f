"""Playing episodes: a policy, a guard and simulators in one loop."""

from collections.abc import Generator
from dataclasses import replace

from joblib import cpu_count

from vla_guard.handoff import Operator
from vla_guard.rollout import sizing
from vla_guard.rollout.jobs import JobQueue
from vla_guard.rollout.loop import Loop, TakeJob, Watch
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.policies import ModelPolicy, Policy, RecordedPolicy
from vla_guard.rollout.workers import ProcessWorker, SimulatorSwitcher, Worker
from vla_guard.sim.graphics import check_libraries
from vla_guard.sim.libero_package import import_libero
from vla_guard.sim.suites import DEMO


def play(
    jobs: list[Job],
    plan: Plan,
    operator: Operator | None = None,
    watch: Watch | None = None,
    take_job: TakeJob | None = None,
) -> Generator[Result, None, None]:
    """Each job's result as it finishes. With `take_job`, other machines share the jobs through it."""
    if not jobs:
        return
    check_libraries()
    policy: Policy = RecordedPolicy()
    free_gpu_memory = None
    if plan.checkpoint:
        policy = loaded = ModelPolicy(plan, jobs[0].scene.suite)
        free_gpu_memory = loaded.model.free_gpu_memory()
    if any(job.scene.suite != DEMO for job in jobs):
        # Here, so that the workers do not all download at once.
        plan = replace(plan, assets=import_libero(plan.assets))
    processes, batch_size = sizing.fit(plan, len(jobs), free_gpu_memory)
    if plan.checkpoint:
        import torch

        # Threads that share a core with a simulator spin against it, and are many times slower than one.
        torch.set_num_threads(max(1, min(torch.get_num_threads(), cpu_count() - max(processes, 1))))
    host = SimulatorSwitcher(plan.sensors, plan.assets)
    workers: list[Worker] = [ProcessWorker(host) for _ in range(processes)]
    loop = Loop(plan, policy, take_job or JobQueue(jobs).take, batch_size, operator, watch)
    yield from loop.play(workers or [Worker(host)])
