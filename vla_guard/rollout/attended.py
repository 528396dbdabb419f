"""A run that a person attends at the operator's page: it waits for them, and says how each episode ended."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from vla_guard.core.hangup import exit_on_hangup
from vla_guard.episodes.record import Episode, Scene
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
    """Whether the episode needed a person and none ever steered, so that it is to be played again."""
    return episode.ending == NOBODY_ANSWERED and not episode.steered


class AttendedRun:
    """Plays episodes one at a time, in their order.

    Args:
        jobs: The episodes to play.
        plan: How to play them.
        operator: The person's page.
        listener: It is told when the person is needed.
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
        """Each episode as it ends. The page shows it once the caller has saved it."""
        exit_on_hangup()
        with closing(play(self._jobs, self._plan, self._operator, self._watch, self._take_job)) as played:
            try:
                for result in played:
                    if self._attempt is None:
                        # It crashed before its first step, so the page has not met it.
                        self._board.begin()
                        self._board.picture = None
                    self._attempt, self._alarm_was_on = None, False
                    yield result
                    if not was_unattended(result.episode):
                        self._show_ending(result.episode)
            except (KeyboardInterrupt, SystemExit):
                if self._attempt is not None:
                    episode = self._attempt.episode(ending=INTERRUPTED)
                    # Any other episode leaves no record, and is played when the run is resumed.
                    if episode.steered or was_unattended(episode):
                        yield Result(episode)
                raise

    def _take_job(self, previous: Scene | None) -> Job | None:
        """The loop asks for its next job as soon as an episode ends, before that one is among the results."""
        attempt = self._attempt
        if previous is None:
            self._wait_for_page()
        elif attempt is not None and was_unattended(attempt.episode()):
            self._operator.end_episode(attempt.episode())
            self._listener.note('Nobody answered. The run waits: press "Play again" or "Skip" on the page.')
            advice = "The run waits for you. A skipped episode is played again when the run is resumed."
            if self._operator.ask(advice, "again", "skip") == "again":
                self._board.next_number = self._board.number
                return attempt.job
        return self._waiting.popleft() if self._waiting else None

    def _watch(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._board.policy_steps = (attempt.proposals, attempt.steps_left)
        self._board.can_steer = not self._plan.leaves_alone(attempt.job)
        if not self._board.can_steer:
            # An episode that is left alone polls no operator.
            self._board.show(attempt.situation())
        if attempt.needs_attention and not self._alarm_was_on and self._board.can_steer:
            self._listener.person_is_needed(str(attempt.job.name), attempt.guard.verdict)
        self._alarm_was_on = attempt.needs_attention

    def _show_ending(self, episode: Episode) -> None:
        self._operator.end_episode(episode)
        if self._board.needs_help:
            self._listener.note(f'{episode.name} ended: {episode.ending}. Press "Go on" on the page.')
            self._operator.ask("The episode is kept as it ended, and the run waits for you.", "go_on")
        elif self._operator.opened.is_set():
            time.sleep(ENDING_SHOWN)
        if self._board.number != self._board.total:
            self._wait_for_page()

    def _wait_for_page(self) -> None:
        if not self._operator.opened.is_set():
            self._listener.note("The run waits until the operator's page is open.")
            self._operator.opened.wait()
