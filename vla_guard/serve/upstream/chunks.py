"""From the policy's answer to the steps that will be executed, and from a hold back to such an answer."""

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.assumption import LiveSpace
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Step, read_chunk


class ChunkCodec:
    """Remembers the shape of the policy's answers, since a client expects a hold in the same one.

    Args:
        chunk_steps: How many actions of each chunk the client executes, if that is known.
        guard_space: What the guard takes actions to mean.
        wire_space: What the policy and its client do, if their grippers are in other units.
    """

    def __init__(
        self, chunk_steps: int | None, guard_space: ActionSpace | None, wire_space: ActionSpace | None
    ) -> None:
        self._chunk_steps = chunk_steps
        self._guard_space = guard_space
        self._wire = None
        wire_space = wire_space or guard_space
        if wire_space:
            # OpenVLA's own server sends the model's gripper as it is, even where LIBERO's is meant.
            usual = ActionSpace.assume(wire_space.dof)
            self._wire = LiveSpace(usual if wire_space.means_the_same(usual) else wire_space)
        self._latest: Array | None = None

    @property
    def count(self) -> int:
        """How many actions the client executes for each answer."""
        return self._chunk_steps or 1

    def steps(self, answer: Array) -> list[Step]:
        """The executed part of `answer`, which has shape (dof,) or (actions, dof), in the guard's space."""
        if answer.ndim not in (1, 2) or not answer.size:
            raise InputError(f"The policy's actions have shape {answer.shape}, not (actions, axes).")
        chunk = np.atleast_2d(answer)
        if self._chunk_steps is None and len(chunk) > 1:
            raise InputError(
                f"The policy answers with chunks of {len(chunk)} actions, and the guard was not calibrated "
                "on chunks. Say how many of each the client executes, with --chunk-steps."
            )
        space = self._guard_space
        if space and chunk.shape[1] != space.dof:
            raise InputError(
                f"The action space has {space.dof} axes, and the policy's have {chunk.shape[1]}."
            )
        if space and self._wire:
            self._wire.see(chunk[0].tolist())
            chunk = space.convert(chunk, self._wire.space)
        steps = read_chunk(chunk, self.count, None, {})
        self._latest = answer
        return steps

    def answer(self, actions: Array) -> Array:
        """A hold or a person's commands, shape (count, dof), in the shape and precision of the policy's."""
        assert self._guard_space is not None
        like = actions if self._latest is None else self._latest
        # A client that executes more of the chunk than it was said to must only hold still.
        spare = max(len(np.atleast_2d(like)) - len(actions), 0)
        chunk = np.vstack([actions, *[self._guard_space.steer(actions[-1])] * spare])
        if self._wire:
            chunk = self._wire.space.convert(chunk, self._guard_space)
        precision = like.dtype if like.dtype.kind == "f" else np.float64
        return chunk.reshape(like.shape).astype(precision)
