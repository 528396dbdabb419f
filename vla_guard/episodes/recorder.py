"""Recording episodes from a control loop of your own."""

from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.core.step import Step, read_chunk, read_signals, read_step
from vla_guard.core.tasks import task_key
from vla_guard.episodes.log import EpisodeLog
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard
from vla_guard.policies.guarded import GuardedPolicy
from vla_guard.scoring.scorer import positive


class Recorder:
    """Writes a run's folder, which `calibrate` and `evaluate` read. An episode is on disk once it is ended.

    Each episode is `start`, then `add` for every action or a model from `wrap`, then `end`. A folder that
    a recorder wrote before is added to. Use it in a `with` block, or call `close`.

    Args:
        folder: New, empty, or from an earlier recorder.
        space: What the actions mean. Without one they are relative moves and one gripper, last.
        guard: The guard that judges the same steps, so that its scores and alarms are recorded, and an
            episode that it stopped does not pass for a failure. Wrapping one model with both says the same.
        features: Whether a wrapped model's last hidden state is recorded, as the signal `features`.
        chunk_steps: For a policy that answers in chunks, how many actions of each are executed.
        control_rate: Steps a second, which an export as a LeRobot data set needs.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        space: SpaceLike | None = None,
        guard: Guard | None = None,
        features: bool = False,
        chunk_steps: int | None = None,
        control_rate: float | None = None,
    ) -> None:
        if chunk_steps is not None and not (isinstance(chunk_steps, int) and chunk_steps > 0):
            raise InputError(f"chunk_steps must be a whole number above 0, not {chunk_steps!r}.")
        self.space = as_space(space)
        self.features = features
        self.chunk_steps = chunk_steps
        self.guard: Guard | None = None
        self._log: EpisodeLog | None = None
        self._model: ModelIdentity | None = None
        self._last_judged: Step | None = None
        settings = {"recorded_by": "Recorder"}
        rate = None if control_rate is None else positive("control_rate", control_rate)
        self._folder = RunFolder(Path(folder), settings, space=self.space, control_rate=rate)
        self._folder.set_chunk_steps(chunk_steps)
        self.space = self._folder.space
        if guard:
            self.follow(guard)
        self._folder.open()
        self._closed = False

    def wrap(self, model: Any) -> GuardedPolicy:
        """An OpenVLA `model`, or the result of `Guard.wrap`, whose every action is added for you."""
        return GuardedPolicy(model, recorder=self)

    def start(self, task: str, *, left_alone: bool | None = None) -> None:
        """Begin an episode.

        Args:
            task: Its instruction.
            left_alone: Beside a guard, True if your loop will let this episode run on after an alarm.
        """
        if self._closed:
            raise InputError("This recorder is closed. Make a new one; it adds to the same folder.")
        if not task_key(task):
            raise InputError("task must be the instruction, and it is empty.")
        self._abandon("It was never ended.")
        self._log = EpisodeLog(task, left_alone=left_alone)
        self._last_judged = self.guard.last_step if self.guard else None

    def observe(self, image: ArrayLike | None = None, **signals: ArrayLike | None) -> None:
        """Give what was measured before the next action. The recorder's guard gets the signals too.

        Args:
            image: A frame to keep: RGB bytes, shape (height, width, 3).
            signals: As for `Guard.observe`.
        """
        measured = read_signals(signals)
        self._settle_proposal()
        self.log.observe(measured, image)
        if self.guard:
            self.guard.observe(**measured)

    def add(
        self,
        action: ArrayLike,
        entropy: ArrayLike | None = None,
        *,
        image: ArrayLike | None = None,
        **signals: Any,
    ) -> None:
        """Record an action, with what was measured before it.

        Args:
            action: Shape (dof,), as it is executed. With `chunk_steps` it may be a whole chunk.
            entropy: Nats, in the shape of `action`.
            image: As for `observe`.
            signals: As for `Guard.observe`.
        """
        if self.chunk_steps and np.ndim(action) == 2:
            first, *rest = read_chunk(action, self.chunk_steps, entropy, signals)
        else:
            first, rest = read_step(action, entropy, signals), []
        self.add_step(first, image)
        measured = self.log.signals
        for step in rest:
            self.add_step(step._replace(signals=measured))

    def add_step(self, step: Step, image: ArrayLike | None = None) -> None:
        """`add`, for a step that has been read already."""
        if self.space and len(step.action) != self.space.dof:
            raise InputError(f"action must have shape ({self.space.dof},), not ({len(step.action)},).")
        self._settle_proposal()
        judged, verdict = self._newly_judged(), None
        if self.guard and judged:
            step = step._replace(
                entropy=step.entropy or judged.entropy, signals=judged.signals | step.signals
            )
            verdict = self.guard.verdict
        self.log.observe({}, image)
        self.log.propose(step, verdict)

    def end(self, success: bool, *, stopped: bool | None = None, error: str | None = None) -> Episode:
        """Finish the episode, and write it.

        Args:
            success: Whether the task was done.
            stopped: Whether your loop cut it short because of an alarm. Left out, that is so if it
                failed with no action after the one that alarmed.
            error: What went wrong, if it crashed. It then counts as neither a success nor a failure.
        """
        if np.ndim(success) or success not in (True, False):
            raise InputError(f"success must be True or False, not {success!r}.")
        log = self.log
        self._note_guard()
        ended_at_alarm = self._ended_at_alarm()
        if stopped is None:
            stopped = ended_at_alarm and not success and not log.left_alone
        if stopped and ended_at_alarm:
            log.stop()
            log.take_back(log.alarms[-1].step)
        self._settle_proposal()
        log.stopped |= stopped
        episode = log.finish(self._folder.next_name(), bool(success), error)
        self._folder.write(episode, self._model)
        # Let go only once it is written, so that after a full disk `end` can be called again.
        self._log = None
        return episode

    def close(self) -> None:
        """Let others write to the folder. An episode that was not ended is kept, as a crash."""
        self.__exit__(None, None, None)

    def follow(self, guard: Guard) -> None:
        """Record `guard`'s scores and alarms from now on."""
        guard.declare_space(self.space)
        if guard.space and not guard.space.assumed:
            self._folder.set_space(guard.space)
            self.space = self._folder.space
        self.guard = guard

    def set_model(self, model: ModelIdentity) -> None:
        """Say which model plays, which a wrapped model does itself. A folder holds one model's episodes."""
        self._folder.check_model(model)
        self._model = model

    @property
    def log(self) -> EpisodeLog:
        """The episode being recorded."""
        if self._log is None:
            raise InputError("No episode is being recorded. Call recorder.start(task=...) first.")
        return self._log

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._abandon(f"The loop raised {error!r}." if error else "It was never ended.")
        finally:
            self._closed = True
            self._folder.close()

    def _ended_at_alarm(self) -> bool:
        """Whether no action, or chunk of them, came after the one that alarmed."""
        log = self.log
        if self.guard is None or not log.alarms or log.handoff:
            return False
        added = len(log) + (log.proposal is not None)
        return added - log.alarms[-1].step <= (self.chunk_steps or 1)

    def _settle_proposal(self) -> None:
        """The loop went on, so the action before was executed."""
        if self.log.proposal:
            self.log.execute(self.log.proposal.action)

    def _newly_judged(self) -> Step | None:
        """The step that the guard has judged since this was last asked, if any."""
        judged = self.guard.last_step if self.guard else None
        if judged is self._last_judged:
            return None
        self._last_judged = judged
        return judged

    def _note_guard(self) -> None:
        """A loop that breaks at an alarm may never add the action that raised it."""
        if self.guard is None:
            return
        log, judged = self.log, self._newly_judged()
        log.scored = True
        log.assisted |= self.guard.interrupted
        if judged and self.guard.verdict.alarm:
            self._settle_proposal()
            log.note_verdict(self.guard.verdict, judged.action)

    def _abandon(self, error: str) -> None:
        if self._log is not None and (len(self._log) or self._log.proposal):
            self.end(success=False, stopped=False, error=error)
        self._log = None
