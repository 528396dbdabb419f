"""Serve OpenVLA or stand before your own server, and stop a robot or hand it to a person at an alarm."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra

if TYPE_CHECKING:
    from vla_guard.episodes.run_folder import RunFolder
    from vla_guard.serve import Server, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    policy = parser.add_mutually_exclusive_group(required=True)
    policy.add_argument("--checkpoint", help="a Hub id, a folder, or demo")
    policy.add_argument(
        "--upstream", metavar="URL", help="a server that you run: ws://... for openpi, http://... for /act"
    )
    parser.add_argument(
        "--record", type=Path, metavar="DIR", help="keep the episodes whose outcomes are given"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="any but loopback needs a token: $VLA_GUARD_TOKEN, or one is made"
    )
    parser.add_argument("--port", type=options.whole, default=8000)
    options.add_space(parser)

    guard = parser.add_argument_group("the guard")
    guard.add_argument(
        "--guard", help="a file or a suite's name; leave out to record episodes to calibrate on"
    )
    options.add_scores(guard)
    guard.add_argument("--on-alarm", choices=("log", "stop", "handoff"), help="default: stop")
    guard.add_argument(
        "--operator-timeout", type=float, default=60, metavar="S", help="how long an alarm waits for a person"
    )
    guard.add_argument(
        "--episode-gap",
        type=float,
        default=30,
        metavar="S",
        help="silence after which an unmodified client may always have begun another attempt",
    )
    guard.add_argument(
        "--idle", type=float, default=600, metavar="S", help="the same for a client that names its robot"
    )
    options.add_model(parser)

    upstream = parser.add_argument_group("with --upstream")
    upstream.add_argument(
        "--chunk-steps",
        type=options.positive,
        metavar="N",
        help="how many actions of each chunk the client executes (default: the guard's)",
    )
    upstream.add_argument(
        "--state",
        choices=("auto", "libero", "joints", "none"),
        default="auto",
        help="how to read an observation's state vector",
    )
    upstream.add_argument(
        "--upstream-timeout", type=float, default=120, metavar="S", help="how long to wait for a reply"
    )


def main(args: argparse.Namespace) -> None:
    with needs_extra("web"):
        from vla_guard import Guard
        from vla_guard.cli import output
        from vla_guard.core.space_file import as_space
        from vla_guard.handoff.web import listen
        from vla_guard.serve import Settings
        from vla_guard.serve.server import address_of, choose_token

    settings = Settings(
        guard=Guard.load(args.guard, scores=args.scores) if args.guard else None,
        on_alarm=args.on_alarm,
        space=as_space(args.space),
        episode_gap=args.episode_gap,
        idle=args.idle,
        operator_timeout=args.operator_timeout,
    )
    with ExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port))
        token, is_new = choose_token(listener)
        if args.upstream:
            server = _proxy(args, settings, token, stack)
        else:
            server = _own_model(args, settings, token, stack)
        is_openpi = (args.upstream or "").lower().startswith("ws")
        url = f"{address_of(listener, 'ws')}/" if is_openpi else f"{address_of(listener)}/act"
        url += f"?token={token}" if is_new else ""
        output.say(f"Serving {url}" + ("" if settings.guard else " with no guard"))
        output.say(f"The operator's page: {server.page_url(listener)}", "bold")
        server.run(listener)


def _own_model(
    args: argparse.Namespace, settings: "Settings", token: str | None, stack: ExitStack
) -> "Server":
    with needs_extra("serve"):
        from vla_guard import openvla
        from vla_guard.cli import output
        from vla_guard.serve import model_server
        from vla_guard.sim.suites import checkpoint_location

    record = _open_record(args, settings, args.checkpoint, stack)
    device = options.device_for(args, args.checkpoint)
    return model_server(
        openvla.load(checkpoint_location(args.checkpoint), device, args.dtype),
        settings,
        record=record,
        say=output.say,
        token=token,
        batch_size=args.batch_size,
        allow_other_model=args.allow_other_model,
    )


def _proxy(args: argparse.Namespace, settings: "Settings", token: str | None, stack: ExitStack) -> "Server":
    with needs_extra("proxy"):
        from vla_guard.cli import output
        from vla_guard.serve.upstream import Upstream, proxy_server

    upstream = Upstream(args.upstream, args.chunk_steps, args.state, args.upstream_timeout)
    record = _open_record(args, settings, upstream.name, stack)
    return proxy_server(upstream, settings, record=record, say=output.say, token=token)


def _open_record(
    args: argparse.Namespace, settings: "Settings", served: str, stack: ExitStack
) -> "RunFolder | None":
    from vla_guard.episodes.run_folder import RunFolder

    return stack.enter_context(RunFolder(args.record, settings.for_run(served))) if args.record else None
