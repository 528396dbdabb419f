"""The user's own policy server."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from vla_guard.core.errors import InputError
from vla_guard.scoring.scorer import positive

STATE_LAYOUTS = ("libero", "joints", "droid", "none")


@dataclass(frozen=True)
class Upstream:
    """Where the policy server is, and what its protocol does not say.

    Attributes:
        url: `ws://` or `wss://` for openpi's protocol, `http://` or `https://` for /act.
        chunk_steps: How many actions of each chunk the client executes. It defaults to the guard's.
        state: What an observation's state vector holds; see `StateReader`.
        timeout: Seconds to wait for a reply. openpi compiles its model at the first request.
    """

    url: str
    chunk_steps: int | None = None
    state: str | None = None
    timeout: float = 120.0

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("ws", "wss", "http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                "--upstream must be like ws://localhost:8000 for openpi, or http://localhost:8000/act."
            )
        if self.state not in (None, *STATE_LAYOUTS):
            raise InputError(f"state is one of {', '.join(STATE_LAYOUTS)}, not {self.state!r}.")
        positive("--upstream-timeout", self.timeout)

    @property
    def is_openpi(self) -> bool:
        return urlsplit(self.url).scheme in ("ws", "wss")

    @property
    def name(self) -> str:
        """The address without any password or key in it, for messages and records."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
