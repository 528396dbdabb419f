"""What a wire protocol tells the robots' half of the server, and what it is told back."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from vla_guard.core.actions import Array
from vla_guard.core.errors import VlaGuardError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Step
from vla_guard.core.verdict import Verdict


class Caller(NamedTuple):
    """Who sent a request.

    Attributes:
        address: The client's host, without its port, which a reconnection changes.
        name: The robot's, if the request or its URL gives one.
        resets: Whether the client says where its episodes end, as one that names itself in its body must.
    """

    address: str
    name: str | None = None
    resets: bool = False


class Proposal(NamedTuple):
    """What the policy answered.

    Attributes:
        steps: Those that the robot would execute, in the guard's action space.
        reply: For the client, in whatever form the wire likes.
        model: The policy, if it is known.
    """

    steps: Sequence[Step]
    reply: Any
    model: ModelIdentity | None = None


AskPolicy = Callable[[], Awaitable[Proposal]]


class PassOn(NamedTuple):
    """Send the policy's reply, untouched."""

    reply: Any
    verdict: Verdict


class Replace(NamedTuple):
    """Send a hold or the person's commands instead: shape (count, dof), in the client's action space."""

    actions: Array
    verdict: Verdict


class Refuse(NamedTuple):
    """Send no action. `message` says why, and how to go on."""

    message: str
    verdict: Verdict


Answer = PassOn | Replace | Refuse


class RequestError(VlaGuardError):
    """A request that cannot be served as things stand. `status` is its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
