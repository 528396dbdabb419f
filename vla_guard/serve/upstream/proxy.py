"""The server of `serve --upstream`."""

from collections.abc import Callable
from dataclasses import replace

from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.serve.act import act_route
from vla_guard.serve.robots import Robots
from vla_guard.serve.server import Server
from vla_guard.serve.settings import Settings
from vla_guard.serve.upstream.act import ActProxy, PolicyError, pass_error_on
from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.openpi import OpenpiProxy


def proxy_server(
    upstream: Upstream,
    settings: Settings,
    *,
    record: RunFolder | None = None,
    say: Callable[[str], object] | None = None,
    token: str | None = None,
) -> Server:
    """A guarded server that speaks the protocol of `upstream`, and asks it for every action.

    Args:
        settings: Its `space` is what the policy's actions mean. The guard's may have other gripper units.
        record, say: As for `Robots`.
        token: As for `Server`.
    """
    chunk_steps = _chunk_steps(upstream, settings)
    if record:
        record.set_chunk_steps(chunk_steps)
    wire_space = settings.space
    server = Server(Robots(replace(settings, space=_in_guards_units(settings)), record, say), token)
    codec = ChunkCodec(chunk_steps, server.robots.guard.space, wire_space)
    if upstream.is_openpi:
        server.add([OpenpiProxy(server, upstream, codec).route])
    else:
        server.add([act_route(server, ActProxy(upstream, codec, token))])
        server.app.add_exception_handler(PolicyError, pass_error_on)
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


def _in_guards_units(settings: Settings) -> ActionSpace | None:
    """The policy's action space, with its grippers as the guard was calibrated on them."""
    wire, own = settings.space, settings.guard.space if settings.guard else None
    if wire is None or own is None or own.assumed or not own.moves_like(wire):
        return wire
    grippers = dict(zip(wire.grippers, own.grippers.values()))
    return wire.replace(grippers=grippers)
