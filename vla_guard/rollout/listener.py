"""What a run tells whoever started it."""

import sys

from vla_guard.core.verdict import Verdict
from vla_guard.episodes.record import Episode


class RunListener:
    """Told how a run is going. The command line's shows a progress bar; this one says only what it must."""

    def started(self, total: int, done: int) -> None:
        """The run has `total` episodes, of which the folder holds `done` already."""

    def finished(self, episode: Episode) -> None:
        """An episode is over, and is written."""

    def page_is_ready(self, url: str) -> None:
        print(f"The operator's page: {url}", file=sys.stderr)

    def person_is_needed(self, episode: str, verdict: Verdict) -> None:
        """The guard has alarmed, and the arm waits for the person at the page."""
        self.note(f"Alarm in {episode} at step {verdict.step}, {verdict.reason}. Take over on the page.")

    def note(self, text: str) -> None:
        print(f"note: {text}", file=sys.stderr)
