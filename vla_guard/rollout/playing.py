"""Checks the machine, loads the policy, and starts the simulators and the loop that plays episodes."""

from collections.abc import Generator
from dataclasses import replace

from joblib import cpu_count

from vla_guard.core.errors import SetupError, needs_extra
from vla_guard.core.versions import installed
from vla_guard.handoff import Operator
from vla_guard.rollout import sizing
from vla_guard.rollout.jobs import JobQueue
from vla_guard.rollout.loop import Loop, TakeJob, Watch
from vla_guard.rollout.mujoco_setup import with_recorded_adapter
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.policies import ModelPolicy, Policy, RecordedPolicy
from vla_guard.rollout.workers import ProcessWorker, SimulatorSwitcher, Worker
from vla_guard.sim.graphics import check_libraries
from vla_guard.sim.libero_package import import_libero
from vla_guard.sim.suites import DEMO
from vla_guard.sim.trial import try_simulator


def play(
    jobs: list[Job],
    plan: Plan,
    operator: Operator | None = None,
    watch: Watch | None = None,
    take_job: TakeJob | None = None,
    neighbours: int = 0,
) -> Generator[Result, None, None]:
    """Each job's result as it finishes.

    The machine is checked, and all is downloaded and loaded, before this returns. So a fault shows
    before any download, and no download runs under the caller's progress bar.

    Args:
        jobs: The episodes to play.
        plan: How to play them.
        operator: The person who takes over, in a live run.
        watch: Called at each step of each attempt.
        take_job: Lets other machines share the jobs.
        neighbours: How many other Ray actors share this machine's cores and memory.
    """
    if not jobs:
        return _results(None, [])
    check_libraries()
    plan = with_recorded_adapter(plan, jobs)
    gpu = _check_gpu(plan)
    libero_suites = sorted({job.scene.suite for job in jobs} - {DEMO})
    if libero_suites and plan.sensors.image and not installed("simplejpeg"):
        raise SetupError(
            "A policy's LIBERO images need simplejpeg. Run `pip install simplejpeg` or, if that has no "
            "build for this Python, use Python 3.14."
        )
    if libero_suites and plan.checkpoint not in (None, DEMO):
        # A few seconds now, or the same fault after 15 GB of weights. The demo's scene needs no download.
        try_simulator(DEMO, gpu=gpu)
    for suite in libero_suites:
        # Here, so that the workers do not all download at once.
        assets = import_libero(plan.assets, suite)
    if libero_suites:
        plan = replace(plan, assets=assets)

    policy: Policy
    if plan.checkpoint:
        policy = ModelPolicy(plan, jobs[0].scene.suite)
        processes, batch_size = sizing.fit(plan, len(jobs), policy.model.free_gpu_memory(), neighbours)
        _leave_cores_free(max(processes, 1))
        batch_size = policy.model.warm_up(batch_size)
    else:
        policy = RecordedPolicy()
        processes, batch_size = sizing.fit(plan, len(jobs), None, neighbours)
    switcher = SimulatorSwitcher(plan.sensors, plan.assets, gpu, plan.adapter)
    workers: list[Worker] = [ProcessWorker(switcher) for _ in range(processes)]
    loop = Loop(plan, policy, take_job or JobQueue(jobs).take, batch_size, operator, watch)
    return _results(loop, workers or [Worker(switcher)])


def default_dtype(device: str) -> str:
    """The precision that `load` picks for `device`, as `--dtype` spells it."""
    with needs_extra("model"):
        from vla_guard.openvla import devices

    return devices.dtype_name(devices.choose_dtype(None, devices.check_device(device)))


def _results(loop: Loop | None, workers: list[Worker]) -> Generator[Result, None, None]:
    if loop:
        yield from loop.play(workers)


def _check_gpu(plan: Plan) -> int | None:
    """The number of the model's GPU, once a kernel has run on it. None if it has none."""
    if not plan.checkpoint:
        return None
    with needs_extra("model"):
        from vla_guard.openvla import devices

    device = devices.check_device(plan.device)
    return devices.device_index(device) if device.type == "cuda" else None


def _leave_cores_free(simulators: int) -> None:
    """Threads that share a core with a simulator spin against it, and are many times slower than one."""
    import torch

    torch.set_num_threads(max(1, min(torch.get_num_threads(), cpu_count() - simulators)))
