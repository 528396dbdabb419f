"""A Gymnasium wrapper: an alarm truncates the episode."""

import copy
from typing import Any, SupportsFloat

from vla_guard.core.errors import needs_extra
from vla_guard.guard import Guard

with needs_extra("gym"):
    import gymnasium


class GuardWrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Judges each action before the environment sees it, and puts the verdict in `info["verdict"]`.

    An alarming action is not executed: `step` repeats the last observation with `truncated` set.
    The task is `options["task"]` at reset, or else `task`. If the policy is `guard.wrap(model)`,
    it has already judged the action, and the wrapper acts on that verdict.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], guard: Guard, task: str | None = None) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, guard=guard, task=task, _disable_deepcopy=True)
        super().__init__(env)
        self.guard, self.task = guard, task
        self._judged, self._observation = guard.verdict, None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation, info = super().reset(seed=seed, options=options)
        self.guard.reset((options or {}).get("task", self.task))
        self._judged = self.guard.verdict
        return self._observation, {**info, "verdict": self._judged}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # A reset or a resume also makes a new verdict, but only a judged action moves the step on.
        if self.guard.verdict.step in (-1, self._judged.step):
            self.guard.update(action=action)
        self._judged = self.guard.verdict
        if self._judged.alarm:
            return copy.deepcopy(self._observation), 0.0, False, True, {"verdict": self._judged}
        self._observation, reward, terminated, truncated, info = super().step(action)
        return self._observation, reward, terminated, truncated, {**info, "verdict": self._judged}
