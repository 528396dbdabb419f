"""From the policy's answer to the steps that will be executed, and from a hold back to such an answer."""

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Chunk, read_chunk


class ChunkCodec:
    """Remembers the shape of the policy's answers, since a client expects a hold in the same one.

    Args:
        chunk_steps: How many actions of each chunk the client executes, if that is known.
        space: What the policy's actions mean, if that is declared.
    """

    def __init__(self, chunk_steps: int | None, space: ActionSpace | None) -> None:
        self._chunk_steps = chunk_steps
        self._space = space
        self._latest: Array | None = None

    @property
    def count(self) -> int:
        """How many actions the client executes for each answer."""
        return self._chunk_steps or 1

    def read(self, answer: Array) -> Chunk:
        """The policy's answer, which has shape (dof,) or (actions, dof)."""
        if answer.ndim not in (1, 2) or not answer.size:
            raise InputError(f"The policy's actions have shape {answer.shape}, not (actions, axes).")
        actions = np.atleast_2d(answer)
        if self._chunk_steps is None and len(actions) > 1:
            raise InputError(
                f"The policy answers with chunks of {len(actions)} actions, and the guard was not calibrated "
                "on chunks. Say how many of each the client executes, with --chunk-steps."
            )
        if self._space and actions.shape[1] != self._space.dof:
            raise InputError(
                f"The action space has {self._space.dof} axes, and the policy's have {actions.shape[1]}."
            )
        chunk = read_chunk(actions, self.count, None, {})
        self._latest = answer
        return chunk

    def answer(self, actions: Array) -> Array:
        """A hold or an operator's commands, shape (count, dof), shaped and typed as the policy's are."""
        assert self._space is not None
        like = actions if self._latest is None else self._latest
        # A client that executes more of the chunk than it was said to must only hold still.
        spare = len(np.atleast_2d(like)) - len(actions)
        chunk = np.vstack([actions, *[self._space.hold(actions[-1])] * spare])
        return chunk.reshape(like.shape).astype(like.dtype if like.dtype.kind == "f" else np.float64)
