"""How many simulators to run, and how many of them share a forward pass."""

import psutil
from joblib import cpu_count

from vla_guard.rollout.plan import Plan

GB = 1 << 30
# A rendering LIBERO process on the host; on the GPU, a row's KV cache and its two simulators' GL contexts.
HOST_PER_WORKER, GPU_PER_ROW = 3 * GB, 1.5 * GB
MAX_BATCH = 32
# Starting a worker takes about as long as this many episodes on a CPU.
JOBS_PER_WORKER = 4


def fit(plan: Plan, jobs: int, free_gpu_memory: int | None) -> tuple[int, int]:
    """(worker processes, batch size). With no workers, one simulator runs in this process."""
    if plan.live:
        return 0, 1
    room = max(1, min(cpu_count(), psutil.virtual_memory().available // HOST_PER_WORKER))
    if free_gpu_memory is None:
        # Rows of a batch round differently from a row alone, and on a CPU batches gain too little for that.
        rows = plan.batch_size or 1
        wanted = max(rows, min(room, jobs // JOBS_PER_WORKER))
        workers = wanted if wanted > 1 else 0
    else:
        rows = plan.batch_size or max(1, min(MAX_BATCH, int(free_gpu_memory / GPU_PER_ROW)))
        # Two simulators for each row: one steps while the other is on the GPU.
        workers = 2 * rows if plan.batch_size else min(2 * rows, room)
    workers = min(workers if plan.workers is None else plan.workers, jobs)
    return workers, plan.batch_size or max(1, min(rows, (workers + 1) // 2))
