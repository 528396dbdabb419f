"""A server's attempts that have ended: each is saved at once, and labelled whenever someone gets to it."""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.evaluation.drift import DriftCheck
from vla_guard.guard import Guard
from vla_guard.handoff.switchboard import Picture
from vla_guard.serve.answers import RequestError

# Older attempts are labelled in the run's folder, with --outcomes.
RECENT = 50
# In place of a robot's name, which a folder does not keep.
EARLIER_RUN = "Earlier"
INSUFFICIENT_STORAGE = 507


@dataclass
class Attempt:
    """One attempt that has ended.

    Attributes:
        robot: The name of the robot that made it.
        episode: Its record. Once that is in the folder, its frames are only there.
        picture: The camera's last.
        model: The policy that played it, if that is known.
        is_saved: Whether the folder holds `episode`, with its present label.
    """

    robot: str
    episode: Episode
    picture: Picture
    model: ModelIdentity | None
    is_saved: bool = False
    _is_in_folder: bool = False
    _is_counted: bool = False


class Attempts:
    """The recent attempts of all robots.

    Args:
        folder: Where to save them, if anywhere.
        guard: The server's.
        say: Gets a line for the terminal.

    Attributes:
        recent: By their episodes' names, the oldest first.
        drift: Compares the alarms with the calibration.
        problem: Why some attempts are not saved, while that is so.
    """

    def __init__(self, folder: RunFolder | None, guard: Guard | None, say: Callable[[str], object]) -> None:
        self.folder = folder
        self.recent: dict[str, Attempt] = {}
        self.drift = DriftCheck(guard)
        self.problem: str | None = None
        self._say = say
        self._writing = asyncio.Lock()
        # A restart ends the attempts under way, and they must still be labelled.
        for episode in folder.latest(RECENT) if folder else ():
            earlier = Attempt(EARLIER_RUN, episode, None, None, True, _is_in_folder=True, _is_counted=True)
            self.recent[str(episode.name)] = earlier

    def add(self, robot: str, episode: Episode, picture: Picture, model: ModelIdentity | None) -> Attempt:
        """Take an attempt that has just ended. `save` writes it."""
        # Names sort by time, and two servers never give the same.
        episode.name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        if self.folder is None:
            episode.frames = None
        attempt = self.recent[episode.name] = Attempt(robot, episode, picture, model)
        for name, older in list(self.recent.items())[:-RECENT]:
            if older.is_saved or self.folder is None:
                del self.recent[name]
        self._count(attempt)
        return attempt

    async def label(self, attempt: Attempt, success: bool | None) -> None:
        """Give an attempt its label, or another, or with None take it off. Then `save`."""
        async with self._writing:
            attempt.episode = attempt.episode.labelled(success)
            attempt.is_saved = False
        self._count(attempt)
        await self.save()

    async def save(self) -> None:
        """Write every attempt that is not saved yet, while the robots go on.

        Raises:
            RequestError: If the disk refuses. The attempts are kept, and the next call tries again.
        """
        if self.folder is None:
            return
        async with self._writing:
            try:
                for attempt in [attempt for attempt in self.recent.values() if not attempt.is_saved]:
                    await asyncio.to_thread(_write, attempt, self.folder)
            except OSError as error:
                if self.problem is None:
                    self._say(f"An attempt is not saved yet: {error}.")
                self.problem = (
                    f"An attempt is not saved yet: {error}. Mend that, then give its outcome again."
                )
                raise RequestError(INSUFFICIENT_STORAGE, self.problem) from error
            self.problem = None

    def _count(self, attempt: Attempt) -> None:
        """Give an attempt to the drift check once. One that was left alone says most when it has a label."""
        episode = attempt.episode
        if attempt._is_counted or (episode.left_alone and episode.success is None):
            return
        attempt._is_counted = True
        if notice := self.drift.add_episode(episode):
            self._say(notice)


def _write(attempt: Attempt, folder: RunFolder) -> None:
    episode = attempt.episode
    if attempt._is_in_folder:
        folder.label(episode.name, episode.success)
    else:
        folder.write(episode, attempt.model)
    episode.frames = None
    attempt.is_saved = attempt._is_in_folder = True
