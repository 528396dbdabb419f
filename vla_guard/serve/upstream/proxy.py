"""The server of `serve --upstream`."""

from dataclasses import replace

from vla_guard.core.errors import InputError
from vla_guard.serve.act import act_route
from vla_guard.serve.server import Server
from vla_guard.serve.settings import Settings
from vla_guard.serve.upstream.act import ActProxy
from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader
from vla_guard.serve.upstream.openpi import OpenpiProxy


def settings_for(upstream: Upstream, settings: Settings) -> Settings:
    """`settings`, with the guard reading grippers in the units that the policy server sends."""
    guard, wire = settings.guard, settings.space
    if guard is None:
        return settings
    if wire is None and not upstream.is_openpi and guard.provenance and guard.provenance.suites:
        raise InputError(
            "This guard reads the gripper as the simulator executes it, and OpenVLA's and OpenVLA-OFT's "
            "/act servers send it unconverted. Give --space openvla for those, or --space libero if yours "
            "converts it."
        )
    # The scores read every gripper on one scale. Only targets are also compared as they stand.
    if wire is None or guard.space is None or wire.absolute or not wire.moves_like(guard.space):
        return settings
    speeds = wire.speeds or guard.space.speeds
    guard = guard.copy(guard.on_alarm)
    guard.space = wire.replace(speeds=speeds)
    return replace(settings, guard=guard)


def proxy_server(upstream: Upstream, server: Server) -> Server:
    """`server`, speaking the protocol of `upstream` and asking it for every action."""
    robots = server.robots
    chunk_steps = _chunk_steps(upstream, robots.settings)
    if robots.attempts.folder:
        robots.attempts.folder.set_chunk_steps(chunk_steps)
    space = robots.guard.space
    codec = ChunkCodec(chunk_steps, space)
    state = StateReader(upstream.state, space.feedback if space else None, robots.say)
    if upstream.is_openpi:
        server.add([OpenpiProxy(server, upstream, codec, state).route])
    else:
        server.add([act_route(server, ActProxy(server, upstream, codec, state))])
    return server


def _chunk_steps(upstream: Upstream, settings: Settings) -> int | None:
    guard = settings.guard
    if guard is None or upstream.chunk_steps is None:
        return upstream.chunk_steps or (guard.chunk_steps if guard else None)
    # A guard sees the arm's state once for each chunk, so its threshold holds only for its own number.
    if guard.provenance and (guard.chunk_steps or 1) != upstream.chunk_steps:
        raise InputError(
            f"The guard was calibrated for {guard.chunk_steps or 1} actions of each chunk, not "
            f"{upstream.chunk_steps}. Calibrate with --chunk-steps {upstream.chunk_steps}."
        )
    return upstream.chunk_steps
