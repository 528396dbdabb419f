"""What proposes the actions: a model, or a recording."""

from typing import TYPE_CHECKING, Protocol

from vla_guard import openvla
from vla_guard.core.actions import to_executed
from vla_guard.core.provenance import ModelIdentity
from vla_guard.policies.tokens import Prediction
from vla_guard.rollout.plan import Plan
from vla_guard.sim.suites import checkpoint_location

if TYPE_CHECKING:
    from vla_guard.rollout.attempt import Attempt


class Policy(Protocol):
    identity: ModelIdentity | None

    def propose(self, attempts: list["Attempt"]) -> list[Prediction | None]:
        """For each attempt an action as it would be executed, or None if the policy has no more."""


class ModelPolicy:
    def __init__(self, plan: Plan, suite: str) -> None:
        assert plan.checkpoint
        self.model = openvla.load(checkpoint_location(plan.checkpoint), plan.device, plan.dtype)
        from vla_guard.policies.guarded import identify

        # As in the official script: the suite's name, else the name of its cleaned data set.
        known = [key for key in (suite, f"{suite}_no_noops") if key in self.model.norm_stats]
        self._key = plan.unnorm_key or next(iter(known), None if len(self.model.norm_stats) == 1 else suite)
        self.identity: ModelIdentity | None = identify(self.model, self._key)
        if plan.guard and plan.guard.provenance and not plan.allow_other_model:
            plan.guard.provenance.check_model(self.identity)

    def propose(self, attempts: list["Attempt"]) -> list[Prediction | None]:
        images = [attempt.observation.image for attempt in attempts if attempt.observation.image is not None]
        predictions = self.model.act(images, [attempt.task for attempt in attempts], self._key)
        return [prediction._replace(action=to_executed(prediction.action)) for prediction in predictions]


class RecordedPolicy:
    identity: ModelIdentity | None = None

    def propose(self, attempts: list["Attempt"]) -> list[Prediction | None]:
        return [self._next(attempt) for attempt in attempts]

    def _next(self, attempt: "Attempt") -> Prediction | None:
        recorded, step = attempt.job.recorded, attempt.proposals
        if recorded is None or step >= len(recorded):
            return None
        return Prediction(
            recorded.actions[step], None if recorded.entropy is None else recorded.entropy[step]
        )
