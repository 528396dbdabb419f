"""The one record of what was judged against what is executed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vla_guard.core.step import Step
from vla_guard.core.verdict import Verdict
from vla_guard.guard.guard import Judged

# An action that differs by more than a cast to half precision is another action.
SAME_ACTION_TOLERANCE = 1e-3


@dataclass
class Proposal:
    """An action of the policy that is not yet known to have been executed.

    Attributes:
        step: The action, with its entropies and signals.
        verdict: The guard's, once it has judged the action.
        added: Whether the user's own loop has added it to a recorder.
        frame: The camera's image before it, as JPEG.
    """

    step: Step
    verdict: Verdict | None = None
    added: bool = False
    frame: bytes | None = None

    def is_action(self, step: Step) -> bool:
        """Whether `step` has this action. A wrapped model's gripper may be converted or not."""
        return any(
            len(form) == len(step.action)
            and np.allclose(step.action, form, SAME_ACTION_TOLERANCE, atol=1e-6, equal_nan=True)
            for form in (self.step.action, self.step.model_output or self.step.action)
        )


class Proposals:
    """The policy's latest action or chunk, in order.

    A user's loop may judge an action and add it to a recorder in either order, and may then break before
    executing it. So an added action counts as executed only once the loop has gone on to something else.
    """

    def __init__(self) -> None:
        self.waiting: list[Proposal] = []

    def attach_verdicts(self, judged: Sequence[Judged]) -> bool:
        """Give the verdicts to the same actions, if those were added first. Returns whether they were."""
        unjudged = [proposal for proposal in self.waiting if proposal.verdict is None]
        if not unjudged or not unjudged[0].is_action(judged[0].step):
            return False
        for proposal, (step, verdict) in zip(unjudged, judged):
            proposal.step, proposal.verdict = _merged(proposal.step, step), verdict
        self.waiting += [Proposal(*one) for one in judged[len(unjudged) :]]
        return True

    def replace(self, judged: Sequence[Judged]) -> None:
        """A new action or chunk supersedes whatever is left of the one before."""
        self.waiting = [Proposal(*one) for one in judged]

    def add(self, steps: Sequence[Step], frame: bytes | None) -> None:
        """Note that the user's loop is about to execute `steps`, which the guard may have judged first."""
        for index, step in enumerate(steps):
            if index == len(self.waiting):
                self.waiting.append(Proposal(step))
            proposal = self.waiting[index]
            proposal.step, proposal.added = _merged(step, proposal.step), True
        self.waiting[0].frame = frame

    @property
    def added(self) -> int:
        """How many of them the user's loop has added. Those come first."""
        return sum(proposal.added for proposal in self.waiting)

    def take(self, count: int) -> list[Proposal]:
        """Remove the first `count`, or as many as there are."""
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        return taken


def first_alarm(proposals: Sequence[Proposal]) -> Proposal | None:
    """The proposal at which the standing alarm was raised, if it was raised among these."""
    kinds = [proposal.verdict.kind if proposal.verdict else None for proposal in proposals]
    return proposals[kinds.index(kinds[-1])] if kinds and kinds[-1] else None


def _merged(added: Step, judged: Step) -> Step:
    """The action as it was added, with all that the guard was given too."""
    return added._replace(entropy=added.entropy or judged.entropy, signals=judged.signals | added.signals)
