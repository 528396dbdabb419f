"""Checks the fast path against the plain one on this machine, and times it beside stock OpenVLA."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import torch

from vla_guard.core.step import Chunk
from vla_guard.guard import Guard
from vla_guard.openvla import devices, load
from vla_guard.openvla.drafts import Draft, Drafter
from vla_guard.openvla.model import OpenVLA
from vla_guard.openvla.processor import prompt_for
from vla_guard.openvla.random_weights import random_openvla
from vla_guard.openvla.stock import StockOpenVLA
from vla_guard.policies.steps import step_from
from vla_guard.scoring import WindowScorer

INSTRUCTION = "pick up the black bowl between the plate and the ramekin and place it on the plate"
# A row's KV cache and activations, and as much again while a graph is captured.
BYTES_PER_ROW = 600 << 20
LARGEST_GPU_BATCH, CPU_BATCH = 32, 4
# How many tokens of each draft are right. For seven axes that makes 1, 4 and 7 passes.
RIGHT_GUESSES = {"all guessed": 99, "half guessed": 1, "none guessed": 0}


@dataclass
class Timing:
    """The time that one kind of call takes.

    Attributes:
        case: What was timed.
        mode: How it was decoded.
        seconds: The median time for one call.
        actions: How many actions a call gives.
        passes: Forward passes in a call, the prefill included.
        errors: The self-check's relative errors by name. None if no fast mode was used.
    """

    case: str
    mode: str
    seconds: float
    actions: int
    passes: int
    errors: dict[str, float] | None = None


@dataclass
class BenchmarkResult:
    """What `measure` found.

    Attributes:
        timings: One for each case. The first is the baseline, stock OpenVLA.
        failed_modes: The fast modes that did not build here, or did not agree with the plain path.
        stock_memory: The most bytes that PyTorch held on the GPU, weights included. None on a CPU.
        one_robot_memory: The same with the graphs for one robot.
        batch_memory: The same with the graphs for every batch size.
    """

    device: str
    dtype: str
    weights: str
    timings: list[Timing] = field(default_factory=list)
    failed_modes: list[str] = field(default_factory=list)
    stock_memory: int | None = None
    one_robot_memory: int | None = None
    batch_memory: int | None = None

    def speed_up(self, timing: Timing) -> float:
        """How many times more actions a second than stock OpenVLA."""
        return self.timings[0].seconds * timing.actions / timing.seconds


class ScriptedDrafter(Drafter):
    """Guesses exactly `right` tokens a pass when the action repeats, which fixes the number of passes."""

    def __init__(self, right: int) -> None:
        self._right = right
        self._action: list[int] = []

    def draft(self, known: Sequence[int], axes: int, size: int) -> Draft:
        guesses = self._action[len(known) : len(known) + self._right]
        return Draft([*known, *guesses][: axes - 1])

    def learn(self, ids: Sequence[int]) -> None:
        self._action = list(ids)


def measure(
    checkpoint: str | None = None,
    device: str = "cuda",
    dtype: str | None = None,
    batch_size: int | None = None,
    rounds: int = 20,
) -> BenchmarkResult:
    """Time whole calls, from a camera image to a judged action. The baseline runs without a guard.

    Args:
        checkpoint: A Hub id or a folder. None gives the 7B shape with random weights, and downloads nothing.
        device: "cuda", "cuda:N" or "cpu".
        dtype: By default the one that `load` picks for the device.
        batch_size: By default what fits the GPU, up to 32.
        rounds: How many calls each median is taken over.
    """
    where = devices.check_device(device)
    precision = devices.choose_dtype(dtype, where)
    model = load(checkpoint, where, precision) if checkpoint else random_openvla(where, dtype=precision)
    name = torch.cuda.get_device_name(where) if where.type == "cuda" else str(where)
    found = BenchmarkResult(name, devices.dtype_name(precision), checkpoint or "random, in the 7B shape")
    bench = _Bench(model, rounds)

    # With no graphs yet, so that the memory is stock OpenVLA's own.
    model.fast = None
    bench.reset_peak_memory()
    found.timings.append(bench.stock())
    found.stock_memory = bench.peak_memory()

    fast = model.reset_fast_path()
    model.warm_up()
    bench.reset_peak_memory()
    found.timings.append(bench.one_robot("one robot, not speculating", None))
    for case, right in RIGHT_GUESSES.items():
        found.timings.append(bench.one_robot(f"one robot, {case}", ScriptedDrafter(right)))
    found.one_robot_memory = bench.peak_memory()

    free = model.free_gpu_memory()
    fits = CPU_BATCH if free is None else max(1, min(LARGEST_GPU_BATCH, free // BYTES_PER_ROW))
    found.timings.append(bench.batch(model.warm_up(batch_size or fits)))
    found.batch_memory = bench.peak_memory()
    found.failed_modes = [str(mode) for mode in fast.failed_modes]
    return found


class _Bench:
    """Times each case on one image and one instruction."""

    def __init__(self, model: OpenVLA, rounds: int) -> None:
        self._model = model
        self._rounds = rounds
        self._key = next(iter(model.norm_stats), None)
        self._image = np.random.default_rng(0).integers(0, 256, (256, 256, 3), dtype=np.uint8)

    def stock(self) -> Timing:
        stock = StockOpenVLA(self._model)
        seconds = self._time(lambda: stock.predict_action(**self._inputs()))
        return Timing("stock OpenVLA", "transformers' generate", seconds, 1, self._axes())

    def one_robot(self, case: str, drafter: Drafter | None) -> Timing:
        self._model.drafter = drafter
        policy = _paper_guard().wrap(self._model)
        return self._describe(case, self._time(lambda: policy.predict_action(**self._inputs())), actions=1)

    def batch(self, rows: int) -> Timing:
        guards = [_paper_guard() for _ in range(rows)]
        statistics = self._model.get_action_stats(self._key)
        space = guards[0].scored_space(self._axes())

        def act() -> None:
            predictions = self._model.act([self._image] * rows, [INSTRUCTION] * rows, self._key)
            for guard, prediction in zip(guards, predictions):
                guard.judge(Chunk([step_from(prediction, statistics, space)]))

        return self._describe(f"a batch of {rows}", self._time(act), rows)

    def reset_peak_memory(self) -> None:
        if self._model.device.type == "cuda":
            devices.release_memory()
            torch.cuda.reset_peak_memory_stats(self._model.device)

    def peak_memory(self) -> int | None:
        device = self._model.device
        return torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None

    def _axes(self) -> int:
        return self._model.get_action_dim(self._key)

    def _inputs(self) -> dict[str, Any]:
        model = self._model
        inputs = model.processor(prompt_for(INSTRUCTION), self._image).to(model.device, dtype=model.dtype)
        return {**inputs, "unnorm_key": self._key}

    def _time(self, call: Callable[[], object]) -> float:
        """The median seconds for a call. Each ends with a copy to the host, and so waits for the GPU."""
        call()
        seconds = []
        for _ in range(self._rounds):
            started = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - started)
        return median(seconds)

    def _describe(self, case: str, seconds: float, actions: int) -> Timing:
        runner = self._model.fast.latest if self._model.fast else None
        passes = getattr(runner and runner.run, "passes", self._axes())
        errors = runner.errors._asdict() if runner else None
        return Timing(case, self._model.decoding_mode, seconds, actions, passes, errors)


def _paper_guard() -> Guard:
    return Guard(WindowScorer(60, 0.9), np.inf)
