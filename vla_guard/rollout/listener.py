"""What a run tells whoever started it."""

import sys

from vla_guard.core.verdict import Verdict
from vla_guard.episodes.record import Episode


class RunListener:
    """Subclass it to follow a run. By default, only notes and the page's address are printed, to stderr."""

    def started(self, total: int, done: int) -> None:
        """The run has `total` episodes, of which the folder holds `done` already."""

    def finished(self, episode: Episode) -> None:
        """`episode` has ended, and is saved if the run has a folder."""

    def page_is_ready(self, url: str) -> None:
        """The operator's page can be opened at `url`."""
        print(f"The operator's page: {url}", file=sys.stderr)

    def person_is_needed(self, episode: str, verdict: Verdict) -> None:
        """The guard has alarmed, and the arm waits for the person at the page."""
        self.note(f"Alarm in {episode} at step {verdict.step}, {verdict.reason}. Take over on the page.")

    def note(self, text: str) -> None:
        """There is something that the user should know, though the run goes on."""
        print(f"note: {text}", file=sys.stderr)
