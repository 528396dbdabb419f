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
from vla_guard.core.verdict import Verdict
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
        # The latest action or chunk. Whether it was executed shows only when the loop goes on.
        self._added: list[tuple[Step, Verdict | None]] = []
        # What the guard has judged, and the loop not yet added.
        self._judged: list[tuple[Step, Verdict]] = []
        settings = {"recorded_by": "Recorder"}
        rate = None if control_rate is None else positive("control_rate", control_rate)
        self._folder = RunFolder(Path(folder), settings, space=self.space, control_rate=rate)
        self.space = self._folder.space
        self._dof = self._folder.recorded_dof()
        if guard:
            self.follow(guard)
        self._folder.set_chunk_steps(self.chunk_steps)
        self._folder.open()
        self._closed = False

    def wrap(self, model: Any) -> GuardedPolicy:
        """An OpenVLA `model`, or the result of `Guard.wrap`, whose every action is added for you.

        The recorder's guard, if it has one, judges them too.
        """
        has_guard = isinstance(model, GuardedPolicy)
        return GuardedPolicy(model, guard=None if has_guard else self.guard, recorder=self)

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
        self._added, self._judged = [], []

    def observe(self, image: ArrayLike | None = None, **signals: ArrayLike | None) -> None:
        """Give what was measured before the next action. The recorder's guard gets the signals too.

        Args:
            image: A frame to keep: RGB bytes, shape (height, width, 3).
            signals: As for `Guard.observe`.
        """
        measured = read_signals(signals)
        self._execute_added()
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
            self._add(read_chunk(action, self.chunk_steps, entropy, signals), image)
        else:
            self._add([read_step(action, entropy, signals)], image)

    def add_step(self, step: Step) -> None:
        """`add`, for a step that has been read already."""
        self._add([step], None)

    def hand_over(self) -> None:
        """A supervisor says what is executed, so a wrapped model's action is only a proposal."""
        for step, _ in self._added:
            self.log.propose(step)
        self._added, self._judged = [], []

    def end(self, success: bool, *, stopped: bool | None = None, error: object = None) -> Episode:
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
        if self.guard:
            log.scored = True
            log.assisted |= self.guard.interrupted
        elif log.left_alone is None and not stopped:
            log.left_alone = True
        alarming = self._final_alarm()
        if stopped is None:
            stopped = alarming is not None and not success and not log.left_alone
        if alarming and (stopped or not self._added):
            step, verdict = alarming
            log.note_verdict(verdict, step.action)
            self._added = []
        self._execute_added()
        log.stopped |= stopped
        episode = log.finish(self._folder.next_name(), bool(success), None if error is None else str(error))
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
        if guard.chunk_steps and guard.chunk_steps != (self.chunk_steps or guard.chunk_steps):
            raise InputError(
                f"The guard judges {guard.chunk_steps} actions of a chunk, not {self.chunk_steps}."
            )
        if guard.chunk_steps:
            self.chunk_steps = guard.chunk_steps
            self._folder.set_chunk_steps(guard.chunk_steps)
        self.guard = guard
        guard.listener = self._hear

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

    def _add(self, steps: list[Step], image: ArrayLike | None) -> None:
        dof = self.space.dof if self.space else self._dof
        if dof not in (None, len(steps[0].action)):
            raise InputError(f"action must have shape ({dof},), not ({len(steps[0].action)},).")
        self.log.check(steps[0])
        self._execute_added()
        self.log.observe({}, image)
        self._dof = len(steps[0].action)
        # A chunk may be judged whole, and then added an action at a time.
        judged, self._judged = self._judged[: len(steps)], self._judged[len(steps) :]
        if not self.chunk_steps and self._judged:
            judged, self._judged = self._judged[-1:], []
        self._added = [(_merged(step, seen), verdict) for step, (seen, verdict) in zip(steps, judged)]
        self._added += [(step, None) for step in steps[len(judged) :]]

    def _hear(self, seen: Step, verdict: Verdict) -> None:
        """Pair a step that the guard has judged with the same step added, whichever came first."""
        if self._log is None:
            return
        self._log.assisted |= bool(self.guard and self.guard.interrupted)
        for index, (step, earlier) in enumerate(self._added):
            if earlier is None and np.array_equal(step.action, seen.action, equal_nan=True):
                self._added[index] = _merged(step, seen), verdict
                return
        self._judged.append((seen, verdict))

    def _execute_added(self) -> None:
        """The loop went on, so what it added last was executed."""
        log, measured = self.log, self.log.signals
        for step, verdict in self._added:
            # The actions of a chunk share one measurement.
            log.propose(step._replace(signals=measured | step.signals), verdict)
            log.execute(step.action)
        self._added = []

    def _final_alarm(self) -> tuple[Step, Verdict] | None:
        """The step that alarmed, if no action or chunk came after it. A loop may break before adding it."""
        latest = [(step, verdict) for step, verdict in self._added if verdict]
        if self._judged:
            self._execute_added()
            latest = self._judged
        if self.log.alarm_is_on:
            return None
        return next(((step, verdict) for step, verdict in latest if verdict.alarm), None)

    def _abandon(self, error: str) -> None:
        if self._log is not None and (len(self._log) or self._added):
            self.end(success=False, stopped=False, error=error)
        self._log = None


def _merged(added: Step, judged: Step) -> Step:
    """What the guard was given is recorded too."""
    return added._replace(entropy=added.entropy or judged.entropy, signals=judged.signals | added.signals)
