"""Telling the user, once, that a guard is alarming later than it could."""

import difflib
import warnings
from collections.abc import Collection

from vla_guard.core.errors import GuardWarning

# A server meets instructions without end, and must not remember them all.
MAX_NOTICES = 1000


class Notices:
    """Shared by a guard and its copies, so that each thing is said once however many robots there are."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def unfamiliar_task(self, task: str | None) -> None:
        cause = f"Calibration never saw the task {task!r}"
        if task is None:
            cause = "The guard was given no task, as in guard.reset(task=instruction)"
        self._say(f"{cause}, so it is judged by task-independent scores, which alarm later.")

    def misspelt_signals(self, given: Collection[str], readable: Collection[str]) -> None:
        """Any name may be a user's own signal, so a slip of the pen is no error."""
        missing = [name for name in readable if name not in given]
        for name in given:
            if name not in readable:
                for meant in difflib.get_close_matches(name, missing, n=1):
                    self._say(f"The guard does not read the signal {name}. Is {meant} meant?")

    def _say(self, message: str) -> None:
        if message not in self._said and len(self._said) < MAX_NOTICES:
            self._said.add(message)
            warnings.warn(message, GuardWarning, stacklevel=2)
