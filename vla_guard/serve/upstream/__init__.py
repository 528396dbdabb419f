"""A guard in front of a policy server that the user already runs. Nothing here needs torch."""

from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.proxy import proxy_server, settings_for

__all__ = ["Upstream", "proxy_server", "settings_for"]
