"""How many simulators to run, and how many of them share a forward pass."""

from pathlib import Path

import psutil
from joblib import cpu_count

from vla_guard.rollout.plan import Plan

GB = 1 << 30
# The memory of one LIBERO process that renders.
HOST_PER_WORKER = 3 * GB
# The GPU memory for each row of a batch: its KV cache and activations, twice over while a CUDA graph is
# captured, and the GL contexts of its two simulators.
GPU_PER_ROW = 1.5 * GB
MAX_BATCH = 32
# Starting a worker takes about as long as this many episodes on a CPU.
JOBS_PER_WORKER = 4
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def fit(plan: Plan, jobs: int, free_gpu_memory: int | None, neighbours: int = 0) -> tuple[int, int]:
    """The number of worker processes and the batch size. With no workers, a simulator runs in this process.

    Args:
        plan: Its `workers` and `batch_size` are kept, where it gives them.
        jobs: How many episodes there are to play.
        free_gpu_memory: In bytes, with the model loaded. None on a CPU.
        neighbours: How many other Ray actors share this machine's cores and memory.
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
    """The memory that is free, in bytes, within any limit that a container or a Slurm job sets."""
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
