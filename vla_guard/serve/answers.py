"""What a wire protocol asks of a server's robots, and what it is told back."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from vla_guard.core.actions import Array
from vla_guard.core.errors import VlaGuardError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Chunk
from vla_guard.core.verdict import Verdict


class Caller(NamedTuple):
    """Who sent a request.

    Attributes:
        address: The client's host, without its port, which a reconnection changes.
        name: The robot's, if the request, its URL, its key or its port gives one.
    """

    address: str
    name: str | None = None

    @property
    def robot(self) -> str:
        """A robot is its name, or else its address."""
        return self.name or self.address


class PolicyAnswer(NamedTuple):
    """What the policy answered.

    Attributes:
        chunk: Its actions, in the guard's action space.
        reply: For the client, in whatever form the wire likes.
        model: The policy, if it is known.
    """

    chunk: Chunk
    reply: Any
    model: ModelIdentity | None = None


class ActionRequest(NamedTuple):
    """A robot's request for an action, in any protocol.

    Attributes:
        caller: Who sent it.
        instruction: The task.
        signals: What the robot measured, by name.
        picture: Decodes the camera's image, shape (height, width, 3), only if it is wanted.
        ask_policy: Called only when the policy has control. If it raises, no step happened.
        client_has_left: Whether the client has stopped waiting for the reply.
        chunk_steps: How many actions the client executes for each reply.
    """

    caller: Caller
    instruction: str
    signals: Mapping[str, Any]
    picture: Callable[[], Array | None]
    ask_policy: Callable[[], Awaitable[PolicyAnswer]]
    client_has_left: Callable[[], Awaitable[bool]]
    chunk_steps: int = 1


class PassOn(NamedTuple):
    """Send the policy's reply, untouched."""

    reply: Any
    verdict: Verdict


class Replace(NamedTuple):
    """Send a hold or an operator's commands instead: shape (count, dof), in the guard's action space."""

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


class PolicyError(Exception):
    """The policy server's own error, whose `reply` the client is to get as it is."""

    def __init__(self, summary: str, reply: Any) -> None:
        super().__init__(summary)
        self.reply = reply
