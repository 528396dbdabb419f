"""Each robot's episode and guard, and where one episode ends and the next begins."""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.exceptions import HTTPException

from vla_guard.core.tasks import task_key
from vla_guard.episodes.log import EpisodeLog
from vla_guard.episodes.record import Episode
from vla_guard.handoff import Supervisor

MAX_ROBOTS, MAX_RECORDED_STEPS = 1024, 20_000


class Identity(NamedTuple):
    """A robot's name or, for a client that gives none, its address and its instruction."""

    name: str | None = None
    address: str | None = None
    task: str | None = None


@dataclass
class Session:
    """One robot's current episode. `turn` keeps its requests in order."""

    task: str
    supervisor: Supervisor
    log: EpisodeLog
    seen_at: float = 0.0
    unnorm_key: str | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def episode(self, success: bool) -> Episode:
        if not 0 < len(self.log) <= MAX_RECORDED_STEPS:
            raise HTTPException(409, f"Only episodes of 1 to {MAX_RECORDED_STEPS} steps are recorded.")
        return self.log.finish(f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}", success)


class Robots:
    """A named robot is forgotten after `idle` seconds without a request, and an unnamed one after `gap`."""

    def __init__(
        self, new_supervisor: Callable[[], Supervisor], gap: float, idle: float, record: bool
    ) -> None:
        self._new_supervisor, self._gap, self._idle = new_supervisor, gap, idle
        self._record = record
        self._sessions: dict[Identity, Session] = {}

    def __len__(self) -> int:
        self._expire()
        return len(self._sessions)

    def session(self, name: str | None, address: str, instruction: str) -> Session:
        """The episode that a request belongs to. Another instruction starts another episode."""
        key = task_key(instruction)
        identity = Identity(name) if name else Identity(None, address, key)
        if len(self) >= MAX_ROBOTS and identity not in self._sessions:
            raise HTTPException(429, f"{MAX_ROBOTS} robots are active, which is the limit.")
        session = self._sessions.get(identity)
        if session is None or task_key(session.task) != key:
            session = self._sessions[identity] = Session(
                instruction, self._new_supervisor(), EpisodeLog(instruction)
            )
            session.supervisor.reset(instruction, log=session.log if self._record else None)
        session.seen_at = time.monotonic()
        return session

    def find(self, name: str | None, address: str, instruction: str | None) -> Identity | None:
        """The robot that a reset or an outcome is about. An unnamed caller must leave no doubt."""
        self._expire()
        if name or instruction:
            identity = Identity(name) if name else Identity(None, address, task_key(instruction or ""))
            return identity if identity in self._sessions else None
        found = [identity for identity in self._sessions if identity.address == address]
        if len(found) > 1:
            raise HTTPException(409, "Several episodes are running from this address. Give the instruction.")
        return next(iter(found), None)

    def __getitem__(self, identity: Identity) -> Session:
        return self._sessions[identity]

    def end(self, identity: Identity) -> None:
        self._sessions.pop(identity, None)

    def _expire(self) -> None:
        now = time.monotonic()
        for identity, session in list(self._sessions.items()):
            if (
                now - session.seen_at > (self._idle if identity.name else self._gap)
                and not session.turn.locked()
            ):
                del self._sessions[identity]
