"""Serve OpenVLA's /act, and send no action once the guard has alarmed."""

import argparse
import os
import secrets
from contextlib import ExitStack
from pathlib import Path

from vla_guard.cli import options
from vla_guard.core.errors import needs_extra

TOKEN_VARIABLE = "VLA_GUARD_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", required=True, help="a Hub id, a folder, or demo")
    parser.add_argument(
        "--guard", type=Path, metavar="FILE", help="leave out to record episodes to calibrate on"
    )
    parser.add_argument(
        "--record", type=Path, metavar="DIR", help="keep the episodes whose outcomes are reported"
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"any but loopback needs a token: ${TOKEN_VARIABLE}, or one is made",
    )
    parser.add_argument("--port", type=options.whole, default=8000)
    parser.add_argument(
        "--episode-gap",
        type=float,
        default=30,
        metavar="S",
        help="silence that ends an unnamed robot's episode",
    )
    parser.add_argument("--idle", type=float, default=600, metavar="S", help="the same for a named robot")
    options.add_model(parser)


def main(args: argparse.Namespace) -> None:
    with needs_extra("serve"):
        from vla_guard import Guard, openvla
        from vla_guard.cli import output
        from vla_guard.episodes.run_folder import RunFolder
        from vla_guard.handoff import web
        from vla_guard.scoring.scorer import positive
        from vla_guard.serve import ActServer
        from vla_guard.sim.suites import checkpoint_location

    guard = (
        Guard.load(args.guard, lambda verdict: output.say(f"Alarm: {verdict.reason}")) if args.guard else None
    )
    gap, idle = positive("--episode-gap", args.episode_gap), positive("--idle", args.idle)
    with ExitStack() as stack:
        listener = stack.enter_context(web.listen(args.host, args.port))
        token = os.environ.get(TOKEN_VARIABLE)
        made = None if token or web.is_loopback(listener) else secrets.token_urlsafe(24)
        settings = {"served": args.checkpoint, "guarded": guard is not None}
        server = ActServer(
            openvla.load(
                checkpoint_location(args.checkpoint), options.device_for(args, args.checkpoint), args.dtype
            ),
            guard,
            token=token or made,
            record=stack.enter_context(RunFolder(args.record, settings)) if args.record else None,
            batch_size=args.batch_size,
            episode_gap=gap,
            idle=idle,
            allow_other_model=args.allow_other_model,
        )
        url = f"http://{args.host}:{listener.getsockname()[1]}/act{f'?token={made}' if made else ''}"
        output.say(f"Serving {url}{'' if guard else ' with no guard'}")
        web.server_for(server.app).run([listener])
