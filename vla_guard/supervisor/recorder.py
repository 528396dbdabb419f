"""Recording episodes from a control loop of your own."""

import atexit
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.errors import InputError
from vla_guard.core.hangup import exit_on_hangup
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import SpaceLike, as_space
from vla_guard.core.step import Chunk, read_actions, read_signals
from vla_guard.core.tasks import task_key
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.episodes.record import Episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard
from vla_guard.policies.guarded import GuardedPolicy
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.recording import Recording
from vla_guard.supervisor.supervisor import Supervisor


class Recorder:
    """Writes a run's folder, which `calibrate` and `evaluate` read.

    Each episode is `start`, then `add` for every action or a model from `wrap`, then `end`. One that is
    under way when the next starts, or when the program exits or is hung up on, is saved with no label.
    One recorder follows one robot. Use it in a `with` block, or call `close`.

    Args:
        folder: New, empty, or from an earlier recorder, in which case it is added to.
        space: What the actions mean. Without one they are read as deltas and one gripper, last.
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
        rate = None if control_rate is None else positive("control_rate", control_rate)
        settings = {"recorded_by": "Recorder"}
        self._folder = RunFolder(Path(folder), settings, space=as_space(space), control_rate=rate)
        self.features = features
        self.chunk_steps = chunk_steps
        self._model: ModelIdentity | None = None
        self._dof = self._folder.recorded_dof()
        # The episode that a reset ended before `end` could label it, as under Gymnasium's autoreset.
        self._ended_by_reset: Episode | None = None
        self.supervisor = Supervisor(Guard.for_faults(self.space))
        self._recording = self.supervisor.recording
        self._recording.save = self._save
        if guard:
            self.follow(guard)
        self._folder.set_chunk_steps(self.chunk_steps)
        self._folder.open()
        self._closed = False
        exit_on_hangup()
        atexit.register(self.close)

    @property
    def space(self) -> ActionSpace | None:
        """What the actions mean, if the recorder, its folder or its guard declares that."""
        return self._folder.space

    @property
    def guard(self) -> Guard | None:
        """The guard whose scores and alarms are recorded, if there is one."""
        guard = self.supervisor.guard
        return None if guard.faults_only else guard

    def wrap(self, model: Any) -> GuardedPolicy:
        """The model, with its every action added for you, and judged by the recorder's guard if it has one.

        Args:
            model: An OpenVLA, or the result of `Guard.wrap`.
        """
        has_guard = isinstance(model, GuardedPolicy)
        return GuardedPolicy(model, guard=None if has_guard else self.guard, recorder=self)

    def start(self, task: str, *, left_alone: bool | None = None) -> None:
        """Begin an episode.

        Args:
            task: Its instruction.
            left_alone: Beside a guard, True if this episode will run on after an alarm.
        """
        self._check_open()
        if not task_key(task):
            raise InputError("task must be the instruction, and it is empty.")
        self.supervisor.begin_record(task, left_alone)
        self._ended_by_reset = None
        if self._judges_for_itself:
            self.supervisor.guard.reset(task)

    def observe(self, image: ArrayLike | None = None, **signals: ArrayLike | None) -> None:
        """Give what was measured before the next action. The recorder's guard gets the signals too.

        Args:
            image: A frame to keep: RGB bytes, shape (height, width, 3).
            signals: As for `Guard.observe`.
        """
        self.check_started()
        measured = read_signals(signals)
        self._recording.observe(measured, None if image is None else to_jpeg(image))
        self.supervisor.guard.observe(**measured)

    def add(
        self,
        action: ArrayLike,
        entropy: ArrayLike | None = None,
        *,
        image: ArrayLike | None = None,
        executed: int | None = None,
        **signals: Any,
    ) -> None:
        """Record an action, or a chunk of actions, with what was measured before it.

        Args:
            action: Shape (dof,) as it is executed, or a chunk of shape (actions, dof).
            entropy: Nats, in the shape of `action`.
            image: As for `observe`.
            executed: How many actions of this chunk the robot executes. It defaults to `chunk_steps`.
            signals: As for `Guard.observe`.
        """
        chunk = read_actions(action, self.chunk_steps if executed is None else executed, entropy, signals)
        self.add_chunk(chunk, None if image is None else to_jpeg(image))

    def end(
        self, success: bool | None = None, *, stopped: bool | None = None, error: object = None
    ) -> Episode:
        """Finish the episode, and write it. After a full disk, this can be called again.

        Args:
            success: Whether the task was done. Leave it out to label the episode later, with `--outcomes`.
            stopped: Whether your loop cut it short because of an alarm. Left out, that is so if it
                did not succeed, and had no action after the one that alarmed.
            error: What went wrong, if it crashed. It then counts as neither a success nor a failure.

        Returns:
            The episode, as it was written.
        """
        if success is not None and (np.ndim(success) or success not in (True, False)):
            raise InputError(f"success must be True, False or None, not {success!r}.")
        success = None if success is None else bool(success)
        self.check_started()
        if self._ended_by_reset and not self._recording.has_steps and error is None:
            episode = self._ended_by_reset.labelled(success)
            self._folder.write(episode, self._model)
        else:
            episode = self.supervisor.end(
                success, stopped=stopped, error=None if error is None else str(error)
            )
        self._ended_by_reset = None
        return episode

    def close(self) -> None:
        """Save any episode that is under way, with no label, and let others write to the folder."""
        self.__exit__(None, None, None)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._recording.has_steps:
                # Ctrl-C and a hang-up are no crashes.
                self.supervisor.end(
                    error=f"The loop raised {error!r}." if isinstance(error, Exception) else None
                )
        finally:
            self._closed = True
            self._recording.save = self._recording.log = None
            self._folder.close()
            atexit.unregister(self.close)

    # What follows is for wrapped models, `Handoff` and the Gymnasium wrapper.

    def add_chunk(self, chunk: Chunk, frame: bytes | None = None) -> None:
        """`add`, for actions that have been read already."""
        self.check_started()
        size = len(chunk.steps[0].action)
        dof = self.supervisor.guard.dof or self._dof
        if dof not in (None, size):
            raise InputError(f"action must have shape ({dof},), not ({size},).")
        self._recording.witness(chunk, frame)
        self._dof = size
        if self._judges_for_itself:
            self.supervisor.guard.judge(chunk)

    def scored_space(self, dof: int) -> ActionSpace:
        """As `Guard.scored_space`."""
        return self.supervisor.guard.scored_space(dof)

    def follow(self, guard: Guard) -> None:
        """Record `guard`'s scores and alarms from now on."""
        if guard is not self.supervisor.guard:
            self.share_declarations(guard)
            self.record_for(Supervisor(guard))

    def share_declarations(self, guard: Guard) -> None:
        """Give the guard and the folder each other's action space and chunk size, which must agree."""
        guard.declare_space(self.space)
        if guard.space:
            self._folder.set_space(guard.space)
        if guard.chunk_steps:
            if self.chunk_steps not in (None, guard.chunk_steps):
                raise InputError(
                    f"The guard judges {guard.chunk_steps} actions of a chunk, not {self.chunk_steps}."
                )
            self.chunk_steps = guard.chunk_steps
            self._folder.set_chunk_steps(guard.chunk_steps)

    def record_for(self, supervisor: Supervisor) -> None:
        """Write the episodes of `supervisor` from now on, beginning with any that is under way."""
        self.supervisor.recording = Recording()
        self.supervisor = supervisor
        supervisor.recording = self._recording

    def set_model(self, model: ModelIdentity) -> None:
        """Say which model plays, which a wrapped model does itself. A folder holds one model's episodes."""
        self._folder.check_model(model)
        self._model = model

    def check_started(self) -> None:
        """Raise `InputError` unless an episode is being recorded."""
        self._check_open()
        self._recording.open_log()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This recorder is closed. Make a new one; it adds to the same folder.")

    @property
    def _judges_for_itself(self) -> bool:
        """With no guard and no handoff, the recorder's own stand-in notes the faults."""
        return self.guard is None and self.supervisor.operator is None

    def _save(self, episode: Episode) -> None:
        episode.name = self._folder.next_name()
        self._folder.write(episode, self._model)
        self._ended_by_reset = episode
