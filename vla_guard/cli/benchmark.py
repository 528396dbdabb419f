"""Check the fast path on this GPU, and time it beside stock OpenVLA."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra

if TYPE_CHECKING:
    from vla_guard.openvla.benchmark import BenchmarkResult

GIB = 1 << 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", help="a Hub id, a folder or demo (default: the 7B shape, random weights)"
    )
    parser.add_argument("--device", help="cuda (the default), cuda:N or cpu")
    parser.add_argument(
        "--dtype", choices=("bfloat16", "float16", "float32"), help="default: the fastest that the device has"
    )
    parser.add_argument(
        "--batch-size",
        type=options.positive,
        metavar="N",
        help="images in the batch (default: what fits, up to 32)",
    )
    parser.add_argument(
        "--rounds",
        type=options.positive,
        default=20,
        metavar="N",
        help="calls timed for each row (default: 20)",
    )
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    """The exit status is 1 if a fast mode failed."""
    with needs_extra("model"):
        from vla_guard.cli import output
        from vla_guard.openvla.benchmark import measure
        from vla_guard.sim.suites import checkpoint_location

    checkpoint = args.checkpoint and checkpoint_location(args.checkpoint)
    found = measure(
        checkpoint, options.device_for(args, args.checkpoint), args.dtype, args.batch_size, args.rounds
    )
    if args.json:
        output.print_json(asdict(found))
    else:
        show(found)
    return int(bool(found.failed_modes))


def show(found: "BenchmarkResult") -> None:
    """Print the table of timings, then the self-check's results and the peak memory."""
    from vla_guard.cli import output

    output.say(f"{found.device}, {found.dtype}. Weights: {found.weights}.")
    output.table(
        ("", "Passes", "Latency", "Actions/s", "Against stock"),
        [
            (
                timing.case,
                timing.passes,
                f"{timing.seconds * 1000:.1f} ms",
                f"{timing.actions / timing.seconds:.1f}",
                f"{found.speed_up(timing):.2f}x",
            )
            for timing in found.timings
        ],
    )
    checked = {(timing.mode, timing.actions): timing.errors for timing in found.timings if timing.errors}
    for (mode, rows), errors in checked.items():
        shares = ", ".join(f"{name} {error:.2%}" for name, error in errors.items())
        output.say(f"Passed: {mode}, batch of {rows}. Errors against transformers' forward pass: {shares}.")
    for mode in found.failed_modes:
        output.say(f"Failed: {mode}.", "red")
    if found.stock_memory and found.one_robot_memory and found.batch_memory:
        stock, one, batch = found.stock_memory / GIB, found.one_robot_memory / GIB, found.batch_memory / GIB
        output.say(f"GPU memory: stock {stock:.1f} GiB, one robot {one:.1f} GiB, batches {batch:.1f} GiB.")
