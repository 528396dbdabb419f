"""The supervisor's bookkeeping: from what is measured, judged and executed to an episode's rows."""

from collections.abc import Callable, Sequence

from vla_guard.core.errors import InputError
from vla_guard.core.step import Chunk, Signals, Vector
from vla_guard.episodes.record import Episode
from vla_guard.guard.guard import Judged
from vla_guard.supervisor.log import Driver, EpisodeLog, Row
from vla_guard.supervisor.proposals import Proposal, Proposals, first_alarm


class Recording:
    """One robot's episodes, one at a time.

    Attributes:
        log: The episode's, or None once it is finished. Steps after that are not kept.
        proposals: The policy's actions that are not known to be executed yet.
        observed: What has been measured since the last action.
        save: Called with each episode as it is finished.
        left_alone: As in `Episode`, for the latest episode, even once it is finished.
        awaits_reset: Whether the record was begun ahead of the supervisor's reset, as a recorder begins it.
    """

    def __init__(self) -> None:
        self.log: EpisodeLog | None = None
        self.proposals = Proposals()
        self.observed: Signals = {}
        self.save: Callable[[Episode], object] | None = None
        self.left_alone: bool | None = None
        self.awaits_reset = False
        self._frame: bytes | None = None

    @property
    def has_steps(self) -> bool:
        """Whether an episode is being recorded, and anything has happened in it."""
        if self.log is None:
            return False
        return bool(len(self.log) or self.log.alarms or self.proposals.added or self.alarming)

    @property
    def alarming(self) -> Proposal | None:
        """The proposal that alarmed, if the policy has had no action or chunk since."""
        return first_alarm(self.proposals.waiting)

    def begin(self, task: str, left_alone: bool | None) -> None:
        self.log, self.left_alone = EpisodeLog(task), left_alone
        self.awaits_reset = True
        self.proposals = Proposals()
        self.observed, self._frame = {}, None

    def observe(self, signals: Signals, frame: bytes | None = None) -> None:
        """Keep what was measured before the next action, and the camera's image as JPEG."""
        if self.log is not None:
            self.log.check(signals)
        self._record_added()
        self.observed = self.observed | signals
        self._frame = frame or self._frame

    def witness(self, chunk: Chunk, frame: bytes | None = None) -> None:
        """Note the actions that the user's own loop is about to execute."""
        if self.log is not None:
            self.log.check(chunk.steps[0].signals, chunk.steps[0].action)
        self._record_added()
        steps = [step._replace(signals=self.observed | step.signals) for step in chunk.steps]
        self.proposals.add(steps, frame or self._frame)
        self.observed, self._frame = {}, None

    def hear(self, judged: Sequence[Judged]) -> None:
        """Note an action or a chunk that the guard has judged."""
        if not self.proposals.attach_verdicts(judged):
            self._record_added()
            self.proposals.replace(judged)

    def record(self, action: Vector, driver: Driver, signals: Signals, proposal: Proposal | None) -> None:
        """Add a row for an action that goes to the arm. `proposal` is the policy's, if it was asked."""
        if self.log is None:
            return
        row = Row(action, driver, signals)
        if proposal:
            if driver == "policy":
                self.note_verdict(proposal)
            score = proposal.verdict.score if proposal.verdict else None
            step = proposal.step
            row = Row(action, driver, signals, step.action, step.entropy, score, proposal.frame)
        if self._frame and not (proposal and proposal.added):
            row, self._frame = row._replace(frame=self._frame), None
        self.log.add(row)

    def note_verdict(self, proposal: Proposal) -> None:
        if self.log is not None and proposal.verdict:
            self.log.note_verdict(proposal.verdict, proposal.step)

    def open_log(self) -> EpisodeLog:
        """`log`, or an `InputError` if there is none."""
        if self.log is None:
            raise InputError("No episode is being recorded. Call recorder.start(task=...) first.")
        return self.log

    def finish(self, success: bool | None, error: str | None) -> Episode:
        """Save the episode. If that raises, nothing is lost, and this can be called again."""
        log, alarming = self.open_log(), self.alarming
        if alarming and (log.stopped or not self.proposals.added):
            # The loop broke off before it executed that action.
            self.note_verdict(alarming)
            self.proposals = Proposals()
        self._record_added()
        episode = log.finish(success, self.left_alone, error)
        if self.save:
            self.save(episode)
        self.log = None
        return episode

    def _record_added(self) -> None:
        """The user's loop has gone on, so what it added last was executed."""
        for proposal in self.proposals.take(self.proposals.added):
            self.record(proposal.step.action, "policy", proposal.step.signals, proposal)
