"""What a server keeps across a restart: its tokens, and which robots are stopped."""

import secrets
from pathlib import Path

import platformdirs
from pydantic import BaseModel, Field, ValidationError

from vla_guard.core.errors import SetupError
from vla_guard.core.files import write_atomically
from vla_guard.core.verdict import AlarmKind

OWNER_ONLY = 0o600


def _new_token() -> str:
    return secrets.token_urlsafe(24)


class StoppedRobot(BaseModel):
    """A robot whose policy is locked out. `kind` and `reason` are its alarm's, if an alarm did that."""

    task: str
    kind: AlarmKind | None
    reason: str | None


class ServerState(BaseModel):
    page_token: str = Field(default_factory=_new_token)
    robot_token: str = Field(default_factory=_new_token)
    stopped: dict[str, StoppedRobot] = {}


class StateFile:
    """The file is read, and proved writable, at once.

    Args:
        path: None keeps nothing.

    Attributes:
        state: What the file holds.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self.state = ServerState()
        try:
            if path and path.exists():
                self.state = ServerState.model_validate_json(path.read_bytes())
            self._write(self.state)
        except ValidationError as error:
            raise SetupError(
                f"{path} is damaged, so it is not known which robots were stopped. Check the robots, then "
                "delete that file."
            ) from error
        except OSError as error:
            raise SetupError(
                f"Alarms cannot be kept in {path} ({error}). Set XDG_STATE_HOME to a folder you can write to."
            ) from error

    @classmethod
    def for_port(cls, port: int, record: Path | None) -> "StateFile":
        """Clients know a restarted server by its port. With port 0, only `record` stays the same."""
        if port:
            return cls(platformdirs.user_state_path("vla-guard") / f"serve-{port}.json")
        return cls(record and record / ".server.json")

    def set_stopped(self, name: str, robot: StoppedRobot | None) -> None:
        """Note that the robot `name` is stopped or, with None, that it is not."""
        if self.state.stopped.get(name) == robot:
            return
        stopped = {other: entry for other, entry in self.state.stopped.items() if other != name}
        state = self.state.model_copy(update={"stopped": stopped | ({name: robot} if robot else {})})
        self._write(state)
        self.state = state

    def _write(self, state: ServerState) -> None:
        if self._path:
            write_atomically(self._path, state.model_dump_json(indent=2).encode(), OWNER_ONLY)
