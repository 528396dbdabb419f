"""Decodes by the fastest mode that agrees with the plain path on this machine, within its memory.

A mode is a choice of speed-ups. A runner is a mode built for one shape of batch.
"""

import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vla_guard.core.errors import GuardWarning, SetupError
from vla_guard.openvla import graphs
from vla_guard.openvla.decoding import Batch, DeviceActions, decode, make_batch, round_up, run_layer
from vla_guard.openvla.devices import is_out_of_memory, release_memory
from vla_guard.openvla.drafts import Drafter
from vla_guard.openvla.network import Network
from vla_guard.openvla.self_check import RelativeErrors, Runner, SelfCheck
from vla_guard.openvla.speculation import SpeculativeDecoder
from vla_guard.policies.tokens import ActionTokens

# Every LIBERO prompt fits the first bucket, so a new instruction reuses the graph. Prompts past the second
# run without one, which bounds the number of graphs whatever a server is sent.
PROMPT_BUCKET = 48
LONGEST_GRAPHED_PROMPT = 2 * PROMPT_BUCKET
# Graphs hold 1, 2, 3 or 4 rows, or a multiple of this. Each size costs a capture, each spare row a prefill.
ROW_BUCKET = 4
# With no graph, one runner serves every shape, and is checked on this one.
TRIAL_ROWS, TRIAL_WIDTH = 2, 12
# Guesses in each pass. A GPU verifies dozens for the price of one, and a CPU only a few.
GPU_DRAFT_SIZE, CPU_DRAFT_SIZE = 32, 8
# A layer is compiled for a handful of cases, which can pass PyTorch's default limit of 8.
COMPILATION_LIMIT = 32
# Earlier releases would compile each of the 32 layers anew.
FIRST_TORCH_THAT_SHARES_COMPILATIONS = "2.5"


class DecodingMode(NamedTuple):
    """Which speed-ups decoding uses."""

    speculative: bool
    graphed: bool
    compiled: bool

    def __str__(self) -> str:
        engine = "CUDA graph" if self.graphed else "static cache"
        return "speculative " * self.speculative + "compiled " * self.compiled + engine


FASTEST_FIRST = (
    DecodingMode(speculative=True, graphed=True, compiled=True),
    DecodingMode(speculative=True, graphed=True, compiled=False),
    DecodingMode(speculative=False, graphed=True, compiled=True),
    DecodingMode(speculative=False, graphed=True, compiled=False),
    DecodingMode(speculative=True, graphed=False, compiled=False),
    DecodingMode(speculative=False, graphed=False, compiled=False),
)


class Shape(NamedTuple):
    """What a runner is built for: its batch's rows, its prompts' width and its actions' length."""

    rows: int
    width: int
    dof: int


class CheckedRunner(NamedTuple):
    """A runner that has passed the self-check, with the errors that it showed there."""

    mode: DecodingMode
    shape: Shape
    run: Runner
    errors: RelativeErrors


class FastDecoder:
    """Tries each of `modes` in turn. No runner serves an action before it has passed the self-check.

    Attributes:
        modes: The modes that have not failed here, the fastest first.
        failed_modes: The modes that could not be built, or failed the self-check.
        batch_limit: The most rows in one pass, or None for no limit. Running out of memory halves it.
        latest: The runner that decoded the latest batch, or None if the plain path did.
    """

    def __init__(self, network: Network, tokens: ActionTokens) -> None:
        can_compile = torch.__version__ >= FIRST_TORCH_THAT_SHARES_COMPILATIONS
        self.modes = [mode for mode in FASTEST_FIRST if can_compile or not mode.compiled]
        self.failed_modes: list[DecodingMode] = []
        self.batch_limit: int | None = None
        self.latest: CheckedRunner | None = None
        self._network = network
        self._tokens = tokens
        self._runners: dict[tuple[DecodingMode, Shape], CheckedRunner] = {}
        self._pool: graphs.GraphPool | None = None
        self._built_for: tuple[int, int] | None = None
        # Graphs share their buffers, so two threads must take turns.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model builds its own graphs."""
        return FastDecoder, (self._network, self._tokens)

    def __call__(
        self, prompts: list[list[int]], pixel_values: Tensor, dof: int, drafter: Drafter | None
    ) -> Tensor | None:
        """`DeviceActions.packed` for these rows, or None if they must take the plain path.

        A single row may come with a `drafter`, and is then decoded speculatively.
        """
        parts: list[Tensor] = []
        with self._lock:
            if not self._begin_call():
                return None
            while prompts:
                rows = min(len(prompts), self.batch_limit or len(prompts))
                work = partial(self._decode, prompts[:rows], pixel_values[:rows], dof, drafter)
                fitted, packed = self._within_memory(work, rows)
                if not fitted:
                    continue
                if packed is None:
                    return None
                parts.append(packed)
                prompts, pixel_values = prompts[rows:], pixel_values[rows:]
        return torch.cat(parts)

    def prepare(self, batch_size: int, dof: int, speculate: bool) -> None:
        """Build and check the runners for every batch of up to `batch_size` rows, the largest first."""
        with self._lock:
            rows = batch_size if self._begin_call() else 0
            while rows:
                shape = Shape(rows, PROMPT_BUCKET, dof)
                fitted, _ = self._within_memory(partial(self._prepare_shape, shape, speculate), rows)
                rows = rows - 1 if fitted else min(batch_size, self.batch_limit or batch_size)

    def padded_rows(self, rows: int) -> int:
        """The size of the graph that serves a batch of `rows`."""
        padded = rows if rows <= ROW_BUCKET else round_up(rows, ROW_BUCKET)
        return min(padded, self.batch_limit or padded)

    def _prepare_shape(self, shape: Shape, speculate: bool) -> None:
        self._fastest_runner(shape, may_speculate=False)
        if speculate and shape.rows == 1:
            self._fastest_runner(shape, may_speculate=True)

    def _begin_call(self) -> bool:
        """Begin a call: drop runners whose weights have moved, and say whether a fast mode may be used."""
        self.latest = None
        modules = _all_modules(self._network)
        # A graph holds the weights' addresses, which change when the model is moved, cast or adapted.
        weights = (self._network.projector.fc1.weight.data_ptr(), len(modules))
        if weights != self._built_for:
            self._forget_runners()
            self._built_for = weights
        # A fast mode never calls some modules, and a graph calls none, so a user's hook would not fire.
        return not any(module._forward_hooks or module._forward_pre_hooks for module in modules)

    def _within_memory(self, work: Callable[[], Tensor | None], rows: int) -> tuple[bool, Tensor | None]:
        """Whether `work` on a batch of `rows` fitted the memory, and its result. If not, halve the limit."""
        try:
            return True, work()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Only out here is the traceback gone, and with it the tensors of the failed attempt.
        self._halve_the_batch(rows)
        return False, None

    def _halve_the_batch(self, rows: int) -> None:
        held = max([rows, *(shape.rows for mode, shape in self._runners if mode.graphed)])
        self._forget_runners()
        if held == 1:
            raise SetupError(
                "The GPU has no memory left for even one action. nvidia-smi shows what else holds it; "
                "each simulator takes some too, so fewer --workers may help."
            )
        self.batch_limit = held // 2
        warnings.warn(
            f"The GPU ran out of memory, so batches now hold {self.batch_limit}.", GuardWarning, stacklevel=2
        )

    def _decode(
        self, prompts: list[list[int]], pixel_values: Tensor, dof: int, drafter: Drafter | None
    ) -> Tensor | None:
        shape = Shape(len(prompts), max(map(len, prompts)), dof)
        self.latest = runner = self._fastest_runner(shape, may_speculate=drafter is not None)
        if runner is None:
            return None
        if runner.mode.graphed:
            shape = runner.shape
        batch = make_batch(prompts, pixel_values, shape.rows, shape.width)
        decoding = runner.run(batch, drafter or Drafter(self._tokens))
        return decoding.packed[: len(prompts)]

    def _fastest_runner(self, wanted: Shape, may_speculate: bool) -> CheckedRunner | None:
        may_graph = graphs.can_capture(self._network.device) and wanted.width <= LONGEST_GRAPHED_PROMPT
        for mode in tuple(self.modes):
            if (mode.speculative and not may_speculate) or (mode.graphed and not may_graph):
                continue
            if mode.graphed:
                shape = Shape(
                    self.padded_rows(wanted.rows), round_up(wanted.width, PROMPT_BUCKET), wanted.dof
                )
            else:
                shape = Shape(1 if mode.speculative else TRIAL_ROWS, TRIAL_WIDTH, wanted.dof)
            if (mode, shape) in self._runners or self._try_to_add(mode, shape):
                return self._runners[mode, shape]
        return None

    def _try_to_add(self, mode: DecodingMode, shape: Shape) -> bool:
        """Build and check a runner. If that fails, warn and give up its mode."""
        captured = [known.rows for known_mode, known in self._runners if known_mode.graphed]
        if mode.graphed and captured and shape.rows > max(captured):
            # A larger graph cannot reuse a smaller one's memory, so start again from this one.
            self._forget_runners()
        try:
            runner = self._build(mode, shape)
            with torch._dynamo.config.patch(cache_size_limit=COMPILATION_LIMIT):
                check = SelfCheck(self._network, self._tokens, shape.rows, shape.width)
                errors = check.run(runner, speculative=mode.speculative)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            warnings.warn(
                f"Decoding by {mode} is off, and a slower mode is used: {cause}", GuardWarning, stacklevel=2
            )
            self.modes.remove(mode)
            self.failed_modes.append(mode)
            # PyTorch cannot capture into a pool whose last capture failed.
            self._forget_runners()
            return False
        self._runners[mode, shape] = CheckedRunner(mode, shape, runner, errors)
        return True

    def _build(self, mode: DecodingMode, shape: Shape) -> Runner:
        network, tokens = self._network, self._tokens
        layer_fn = _compiled_layer() if mode.compiled else run_layer
        capture: graphs.Capture = graphs.uncaptured
        if mode.graphed:
            self._pool = self._pool or graphs.GraphPool(network.device)
            capture = self._pool.capture
        if mode.speculative:
            size = CPU_DRAFT_SIZE if network.device.type == "cpu" else GPU_DRAFT_SIZE
            return SpeculativeDecoder(network, shape.dof, tokens, size, layer_fn, capture)
        whole_action = capture(lambda *batch: decode(network, Batch(*batch), shape.dof, tokens, layer_fn))
        return partial(_copy_of_result, whole_action)

    def _forget_runners(self) -> None:
        had_graphs = self._pool is not None
        self._runners.clear()
        self.latest = self._pool = None
        if had_graphs:
            release_memory()


def _copy_of_result(
    whole_action: Callable[..., DeviceActions], batch: Batch, drafter: Drafter
) -> DeviceActions:
    """Decode `batch` and copy the result, which a graph's next replay would overwrite."""
    packed, keys = whole_action(*batch)
    return DeviceActions(packed.clone(), keys.clone())


@cache
def _compiled_layer() -> Callable[..., Tensor]:
    """`run_layer`, compiled once for all layers, which is far quicker than compiling the whole model."""
    return torch.compile(run_layer, fullgraph=True, dynamic=True)


def _all_modules(root: nn.Module) -> list[Any]:
    """`root.modules()` without building each module's name, since this runs before every action."""
    modules: list[Any] = [root]
    for module in modules:
        modules.extend(child for child in module._modules.values() if child is not None)
    return modules
