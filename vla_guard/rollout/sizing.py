"""How many simulators to run, and how many of them share a forward pass."""

from pathlib import Path

import psutil
from joblib import cpu_count

from vla_guard.rollout.plan import Plan

GB = 1 << 30
# A rendering LIBERO process.
HOST_PER_WORKER = 3 * GB
# A row's KV cache and activations, once more while a graph is captured, and its two simulators' GL contexts.
GPU_PER_ROW = 1.5 * GB
MAX_BATCH = 32
# Starting a worker takes about as long as this many episodes on a CPU.
JOBS_PER_WORKER = 4
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def fit(plan: Plan, jobs: int, free_gpu_memory: int | None, neighbours: int = 0) -> tuple[int, int]:
    """(worker processes, batch size). With no workers, one simulator runs in this process.

    Args:
        jobs: How many episodes there are to play.
        free_gpu_memory: In bytes, with the model loaded. None on a CPU.
        neighbours: How many other players share this machine's cores and memory.
    """
    if plan.live:
        return 0, 1
    whole_machine = min(cpu_count(), free_host_memory() // HOST_PER_WORKER)
    room = max(1, whole_machine // (1 + neighbours))
    if free_gpu_memory is None:
        # Rows of a batch round differently from a row alone, and on a CPU batches gain too little for that.
        rows = plan.batch_size or 1
        wanted = max(rows, min(room, jobs // JOBS_PER_WORKER))
        workers = wanted if wanted > 1 else 0
    else:
        rows = plan.batch_size or max(1, min(MAX_BATCH, int(free_gpu_memory / GPU_PER_ROW)))
        # Two simulators for each row: one steps while the other is on the GPU.
        workers = max(plan.batch_size or 1, min(2 * rows, room))
    workers = min(workers if plan.workers is None else plan.workers, jobs)
    simulators_per_pass = workers if plan.batch_size else (workers + 1) // 2
    return workers, max(1, min(rows, simulators_per_pass))


def free_host_memory() -> int:
    """In bytes. A container or a Slurm job may use only its control group's share of the machine's."""
    free = psutil.virtual_memory().available
    for limit_file in _limit_files():
        limit = limit_file.read_text().strip() if limit_file.is_file() else "max"
        if limit != "max":
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return max(free, 0)


def _limit_files() -> list[Path]:
    """Where this process's control group, and each one above it, would state a memory limit."""
    files = []
    for line in OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else []:
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                files.append(CGROUPS / group / "memory.max")
            elif controllers == "memory":
                files.append(CGROUPS / "memory" / group / "memory.limit_in_bytes")
    return files
