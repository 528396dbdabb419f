"""The server of `serve --checkpoint`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from vla_guard.episodes.run_folder import RunFolder
from vla_guard.serve.act import act_route
from vla_guard.serve.model import ModelPolicy, with_models_space
from vla_guard.serve.robots import Robots
from vla_guard.serve.server import Server
from vla_guard.serve.settings import Settings

if TYPE_CHECKING:
    from vla_guard.openvla.model import OpenVLA


def model_server(
    model: "OpenVLA",
    settings: Settings,
    *,
    record: RunFolder | None = None,
    say: Callable[[str], object] | None = None,
    token: str | None = None,
    batch_size: int | None = None,
    allow_other_model: bool = False,
) -> Server:
    """OpenVLA's /act server, guarded. The keywords are those of `Robots`, `Server` and `ModelPolicy`."""
    settings, unnorm_key = with_models_space(settings, model)
    server = Server(Robots(settings, record, say), token)
    policy = ModelPolicy(model, server.robots, batch_size, allow_other_model, unnorm_key)
    server.add([act_route(server, policy)])
    return server
