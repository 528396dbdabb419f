"""What proposes the actions: a model, or a recording."""

from typing import Any, Protocol
from weakref import WeakKeyDictionary

from vla_guard import openvla
from vla_guard.core.presets import LIBERO
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Step, read_step
from vla_guard.policies.identity import identify
from vla_guard.policies.steps import step_from
from vla_guard.rollout.attempt import Attempt
from vla_guard.rollout.plan import Plan
from vla_guard.sim.suites import checkpoint_location


class Policy(Protocol):
    identity: ModelIdentity | None

    def propose(self, attempts: list[Attempt]) -> list[Step | None]:
        """For each attempt a step in LIBERO's action space, or None if the policy has no more."""


class ModelPolicy:
    """OpenVLA, which acts for all the attempts in one forward pass."""

    def __init__(self, plan: Plan, suite: str) -> None:
        assert plan.checkpoint
        self.model = openvla.load(checkpoint_location(plan.checkpoint), plan.device, plan.dtype)
        self._key = plan.unnorm_key or _statistics_key(list(self.model.norm_stats), suite)
        self._features = plan.features or bool(plan.guard and "features" in plan.guard.signals)
        identity = identify(self.model, self._key)
        if plan.guard and not plan.allow_other_model:
            plan.guard.check_model(identity)
        self.identity: ModelIdentity | None = identity
        # Each episode has its own drafter, so that not even its rounding depends on any other episode.
        self._drafters: WeakKeyDictionary[Attempt, Any] = WeakKeyDictionary()

    def propose(self, attempts: list[Attempt]) -> list[Step | None]:
        images = [attempt.observation.image for attempt in attempts if attempt.observation.image is not None]
        instructions = [attempt.task for attempt in attempts]
        for attempt in attempts:
            if attempt not in self._drafters:
                self._drafters[attempt] = self.model.new_drafter()
        drafters = [self._drafters[attempt] for attempt in attempts]
        predictions = self.model.act(
            images, instructions, self._key, features=self._features, drafters=drafters
        )
        statistics = self.model.get_action_stats(self._key)
        return [step_from(prediction, statistics, LIBERO) for prediction in predictions]


class RecordedPolicy:
    """Each job's recorded actions, with their entropies and the signals that no simulator gives."""

    identity: ModelIdentity | None = None

    def propose(self, attempts: list[Attempt]) -> list[Step | None]:
        return [self._next(attempt) for attempt in attempts]

    def _next(self, attempt: Attempt) -> Step | None:
        recorded, step = attempt.job.recorded, attempt.since_retry
        if recorded is None or step >= len(recorded):
            return None
        measured = attempt.observation.signals
        signals = {name: rows[step] for name, rows in recorded.signals.items() if name not in measured}
        entropy = None if recorded.entropy is None else recorded.entropy[step]
        # Where a person had the arm, the policy was not asked and the entropies are NaN.
        steered = recorded.intervention is not None and recorded.intervention[step]
        return read_step(recorded.actions[step], None if steered else entropy, signals)


def _statistics_key(keys: list[str], suite: str) -> str:
    """As in the official script: the suite's name, else the name of its cleaned data set."""
    for key in (suite, f"{suite}_no_noops"):
        if key in keys:
            return key
    return keys[0] if len(keys) == 1 else suite
