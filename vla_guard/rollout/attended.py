"""A run that a person attends at the operator's page: it waits for them, and says how each episode ended."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from vla_guard.core.hangup import exit_on_hangup
from vla_guard.episodes.record import Episode, Outcome, Scene
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.listener import RunListener
from vla_guard.rollout.plan import Job, Plan, Result
from vla_guard.rollout.playing import play
from vla_guard.supervisor.control import NOBODY_ANSWERED

if TYPE_CHECKING:
    from vla_guard.handoff.browser import BrowserOperator

# Seconds for which an episode's ending stays on the page before the next begins.
ENDING_SHOWN = 2.0
INTERRUPTED = "interrupted"


def was_unattended(episode: Episode) -> bool:
    """Whether the episode needed a person and none came, so that it is to be played again."""
    return episode.ending == NOBODY_ANSWERED and not episode.steered


class AttendedRun:
    """Plays `jobs` one at a time, in their order.

    Args:
        done: How many episodes of the run were played earlier.
    """

    def __init__(
        self, jobs: list[Job], plan: Plan, operator: "BrowserOperator", listener: RunListener, done: int = 0
    ) -> None:
        self._jobs, self._plan, self._operator, self._listener = jobs, plan, operator, listener
        self._waiting = deque(jobs)
        self._attempt: Attempt | None = None
        self._alarm_was_on = False
        self._board = operator.board
        self._board.next_number, self._board.total = done + 1, done + len(jobs)

    def results(self) -> Generator[Result, None, None]:
        """Each episode as it ends. The waiting comes afterwards, once the caller has saved it."""
        exit_on_hangup()
        with closing(play(self._jobs, self._plan, self._operator, self._watch, self._take_job)) as played:
            try:
                for result in played:
                    if self._attempt is None:
                        # It crashed before its first step, so the page has not met it.
                        self._board.begin()
                    self._attempt = None
                    self._board.end(self._how_it_ended(result.episode))
                    yield result
                    self._wait_after(result.episode)
            except (KeyboardInterrupt, SystemExit):
                # Any other episode is played again when the run is resumed.
                if self._attempt is not None and self._attempt.episode(ending=INTERRUPTED).steered:
                    yield Result(self._attempt.episode())
                raise

    def _take_job(self, previous: Scene | None) -> Job | None:
        if previous is None:
            self._wait_for_page()
        if self._attempt is not None and was_unattended(self._attempt.episode()):
            return self._attempt.job
        return self._waiting.popleft() if self._waiting else None

    def _watch(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._board.steps_left = attempt.steps_left
        self._board.can_steer = not self._plan.leaves_alone(attempt.job)
        if not self._board.can_steer:
            # An episode that runs on whatever the guard says polls no operator.
            self._board.show(attempt.situation())
        verdict = attempt.guard.verdict
        if verdict.alarm and not self._alarm_was_on and self._board.can_steer:
            self._listener.person_is_needed(str(attempt.job.name), verdict)
        self._alarm_was_on = verdict.alarm

    def _wait_after(self, episode: Episode) -> None:
        self._alarm_was_on = False
        if was_unattended(episode):
            self._listener.note('Nobody answered. The run waits: press "Play again" on the operator\'s page.')
            self._operator.wait_to_play_again()
            self._board.next_number = self._board.number
            return
        if self._operator.opened.is_set():
            time.sleep(ENDING_SHOWN)
        if self._board.number != self._board.total:
            self._wait_for_page()

    def _wait_for_page(self) -> None:
        if not self._operator.opened.is_set():
            self._listener.note("The run waits until the operator's page is open.")
            self._operator.opened.wait()

    def _how_it_ended(self, episode: Episode) -> str:
        if episode.outcome is Outcome.CRASHED:
            return "crashed"
        if episode.success:
            return "success with help" if episode.steered else "success"
        return episode.ending or ("out of steps" if self._board.steps_left == 0 else "failure")
