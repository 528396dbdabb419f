"""Serve OpenVLA or stand before your own server, and stop a robot or hand it to a person at an alarm."""

import argparse
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from vla_guard.cli import options
from vla_guard.core.errors import InputError, needs_extra

if TYPE_CHECKING:
    from vla_guard.serve import Server, Settings

TOKEN_VARIABLE = "VLA_GUARD_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    policy = parser.add_mutually_exclusive_group(required=True)
    policy.add_argument("--checkpoint", help="a Hub id, a folder, or demo")
    policy.add_argument(
        "--upstream", metavar="URL", help="a server that you run: ws://... for openpi, http://... for /act"
    )
    parser.add_argument("--record", type=Path, metavar="DIR", help="keep every attempt in this folder")
    parser.add_argument("--frames", action="store_true", help="record the camera's image at each request")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"any but loopback needs a token: ${TOKEN_VARIABLE}, or one is made",
    )
    parser.add_argument("--port", type=options.whole, default=8000)
    parser.add_argument(
        "--robot-port",
        type=_robot_port,
        action="append",
        default=[],
        metavar="NAME=PORT",
        help="also listen on PORT, for the robot NAME alone; give it once for each robot",
    )
    options.add_space(parser)

    guard = parser.add_argument_group("the guard")
    guard.add_argument(
        "--guard", help="a file or a suite's name; leave out to record episodes to calibrate on"
    )
    options.add_scores(guard)
    guard.add_argument("--on-alarm", choices=("log", "stop", "retry", "handoff"), help="default: stop")
    options.add_retries_and_notify(guard)
    guard.add_argument(
        "--retry-margin",
        type=float,
        metavar="X",
        help="how far a retry may be from the arm's path (default: 0.05 m, or 10%% of each joint's travel)",
    )
    guard.add_argument(
        "--empty-width",
        type=float,
        metavar="X",
        help="the gap at which the closed gripper holds nothing (default: a retry never opens the gripper)",
    )
    guard.add_argument(
        "--operator-timeout", type=float, default=60, metavar="S", help="how long an alarm waits for a person"
    )
    guard.add_argument(
        "--episode-gap",
        type=float,
        metavar="S",
        help="a robot that was silent for longer begins another episode (default: silence means nothing)",
    )
    guard.add_argument(
        "--end-when-finished",
        action="store_true",
        help="end an attempt's record when the policy comes to rest where successes do",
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
        "--client-waits",
        action="store_true",
        help="the client stands still until each reply comes (no real-time chunking), so it can be held",
    )
    upstream.add_argument(
        "--state",
        choices=("libero", "joints", "droid", "none"),
        help="what the state in an observation holds (default: it is not read)",
    )
    upstream.add_argument(
        "--upstream-timeout", type=float, default=120, metavar="S", help="how long to wait for a reply"
    )


def main(args: argparse.Namespace) -> None:
    with needs_extra("web"):
        from vla_guard import Guard
        from vla_guard.core.space_file import as_space
        from vla_guard.handoff.notify import as_notifier
        from vla_guard.handoff.web import listen
        from vla_guard.serve import Settings

    if args.frames and not args.record:
        raise InputError("--frames needs --record, the folder to keep them in.")
    settings = Settings(
        guard=Guard.load(args.guard, scores=args.scores) if args.guard else None,
        on_alarm=args.on_alarm,
        space=as_space(args.space),
        retries=args.retries,
        retry_margin=args.retry_margin,
        empty_width=args.empty_width,
        notify=as_notifier(args.notify),
        episode_gap=args.episode_gap,
        client_waits=args.client_waits,
        end_when_finished=args.end_when_finished,
        frames=args.frames,
        operator_timeout=args.operator_timeout,
    )
    with ExitStack() as stack:
        ports = [args.port, *(port for _, port in args.robot_port)]
        listeners = [stack.enter_context(listen(args.host, port)) for port in ports]
        server = (_proxy if args.upstream else _own_model)(args, settings, listeners, stack)
        _announce(args, server, listeners)
        server.run(listeners)


def _own_model(
    args: argparse.Namespace, settings: "Settings", listeners: list[socket.socket], stack: ExitStack
) -> "Server":
    with needs_extra("serve"):
        from vla_guard import openvla
        from vla_guard.serve import model_server
        from vla_guard.sim.suites import checkpoint_location

    server = _bare_server(args, settings, args.checkpoint, listeners, stack)
    device = options.device_for(args, args.checkpoint)
    model = openvla.load(checkpoint_location(args.checkpoint), device, args.dtype)
    return model_server(model, server, args.batch_size, args.allow_other_model)


def _proxy(
    args: argparse.Namespace, settings: "Settings", listeners: list[socket.socket], stack: ExitStack
) -> "Server":
    with needs_extra("proxy"):
        from vla_guard.serve.upstream import Upstream, proxy_server, settings_for

    upstream = Upstream(args.upstream, args.chunk_steps, args.state, args.upstream_timeout)
    server = _bare_server(args, settings_for(upstream, settings), upstream.name, listeners, stack)
    return proxy_server(upstream, server)


def _bare_server(
    args: argparse.Namespace,
    settings: "Settings",
    served: str,
    listeners: list[socket.socket],
    stack: ExitStack,
) -> "Server":
    """The server with no policy yet. `served` names that policy in the run's folder."""
    from vla_guard.cli import output
    from vla_guard.episodes.run_folder import RunFolder
    from vla_guard.handoff.web import is_loopback
    from vla_guard.serve import Robots, Server
    from vla_guard.serve.restart import StateFile

    record = stack.enter_context(RunFolder(args.record, settings.for_run(served))) if args.record else None
    state_file = StateFile.for_port(args.port, args.record)
    token = os.environ.get(TOKEN_VARIABLE) or (
        None if is_loopback(listeners[0]) else state_file.state.robot_token
    )
    names = {listener.getsockname()[1]: name for listener, (name, _) in zip(listeners[1:], args.robot_port)}
    return Server(Robots(settings, record, output.say, state_file), token, names)


def _announce(args: argparse.Namespace, server: "Server", listeners: list[socket.socket]) -> None:
    from vla_guard.cli import output
    from vla_guard.serve.server import address_of

    def url_of(listener: socket.socket) -> str:
        is_openpi = (args.upstream or "").lower().startswith("ws")
        url = f"{address_of(listener, 'ws')}/" if is_openpi else f"{address_of(listener)}/act"
        is_our_own_token = server.token and not os.environ.get(TOKEN_VARIABLE)
        return f"{url}?token={server.token}" if is_our_own_token else url

    robots = server.robots
    output.say(f"Serving {url_of(listeners[0])}" + ("" if args.guard else " with no guard"))
    output.say(f"The operator's page: {server.page_url(listeners[0])}", "bold")
    for listener, (name, _) in zip(listeners[1:], args.robot_port):
        output.say(f"The robot {name}: {url_of(listener)}")
    notes = [f"{name} is still stopped from before. Press Next episode to go on." for name in robots.by_name]
    space = robots.guard.space
    if robots.settings.holds_arms and space and space.target_axes:
        if space.feedback is None:
            notes.append(
                "The action space names no `feedback`, so an alarm stops the arm and cannot hold it."
            )
        if (args.chunk_steps or robots.guard.chunk_steps) and not args.client_waits:
            notes.append(
                "Without --client-waits, an alarm stops an arm of chunked targets and cannot hold it."
            )
    output.notes(notes)


def _robot_port(text: str) -> tuple[str, int]:
    name, _, port = text.rpartition("=")
    if not name.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not like left=8002")
    return name.strip(), options.whole(port)
