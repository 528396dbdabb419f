"""A guard in front of a policy server that the user already runs. Nothing here needs torch."""

from vla_guard.serve.upstream.address import Upstream
from vla_guard.serve.upstream.proxy import proxy_server

__all__ = ["Upstream", "proxy_server"]
