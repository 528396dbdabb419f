"""One guard for each environment of a batch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vla_guard.core.errors import InputError
from vla_guard.core.verdict import Verdict

if TYPE_CHECKING:
    from vla_guard.guard.guard import Guard


class GuardBatch(list["Guard"]):
    """A list of guards, one for each environment. `batch[index].reset(task)` starts that one's episode."""

    def update(self, actions: Any, entropy: Any = None, **signals: Sequence[Any]) -> list[Verdict]:
        """`Guard.update` for every environment. Each argument has one row for each of them.

        Args:
            actions: Shape (environments, dof) or, for chunks, (environments, actions, dof).
            entropy: Nats, in the shape of `actions`.
            signals: Each of shape (environments, size).
        """
        arguments = {"action": actions, "entropy": entropy, **signals}
        arguments = {name: rows for name, rows in arguments.items() if rows is not None}
        for name, rows in arguments.items():
            if len(rows) != len(self):
                raise InputError(f"{name} has {len(rows)} rows, and the batch {len(self)} environments.")
        return [
            guard.update(**{name: rows[index] for name, rows in arguments.items()})
            for index, guard in enumerate(self)
        ]
