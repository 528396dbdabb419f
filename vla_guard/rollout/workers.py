"""A simulator in this process or in one of its own, behind the same futures."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from vla_guard.core.actions import Array
from vla_guard.episodes.record import Scene
from vla_guard.sim import open_simulator
from vla_guard.sim.interface import Observation, SensorRequest, Simulator


class SimulatorSwitcher:
    """Opens whichever suite the next scene belongs to. The arguments are those of `open_simulator`."""

    def __init__(
        self,
        sensors: SensorRequest,
        assets: Path | None,
        gpu: int | None = None,
        adapter: Sequence[str] | None = None,
    ) -> None:
        self._options = sensors, assets, gpu, adapter
        self._open: dict[str, Simulator] = {}

    def reset(self, scene: Scene) -> tuple[str, Observation]:
        if scene.suite not in self._open:
            self.close()
            self._open[scene.suite] = open_simulator(scene.suite, *self._options)
        return self._open[scene.suite].reset(scene)

    def step(self, action: Array) -> Observation:
        (simulator,) = self._open.values()
        return simulator.step(action)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class Worker:
    """Calls a switcher in this process. After `close`, the next call starts a fresh simulator."""

    def __init__(self, switcher: SimulatorSwitcher) -> None:
        self._switcher = switcher

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call the switcher's `method`. The future holds its result or its exception."""
        future: Future[Any] = Future()
        try:
            future.set_result(getattr(self._switcher, method)(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        self._switcher.close()


class ProcessWorker(Worker):
    """Calls a switcher in another process. If that dies, the future raises BrokenProcessPool."""

    _pool: ProcessPoolExecutor | None = None

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        # Spawned, since neither CUDA nor a GL context survives a fork.
        self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _start, (self._switcher,)
        )
        try:
            return self._pool.submit(_call, method, *arguments)
        except BrokenProcessPool as error:
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def close(self) -> None:
        if self._pool:
            # Left to the interpreter's exit, the GL context would be freed after its display.
            self.call("close")
            self._pool.shutdown(wait=False)
            self._pool = None


_switcher: SimulatorSwitcher


def _start(switcher: SimulatorSwitcher) -> None:
    """Runs first in each worker process."""
    global _switcher
    _switcher = switcher
    # Ctrl-C is the parent's to handle, and standard output may be holding its JSON.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
    # Only other libraries warn here. Python's -W option and PYTHONWARNINGS still show that.
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # There is a worker for each core already.
    threadpool_limits(1)


def _exit_with_parent() -> None:
    """A killed parent would otherwise leave its simulators behind, with gigabytes each."""
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_switcher, method)(*arguments)
