"""A Gymnasium wrapper: an alarm truncates the episode."""

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from vla_guard.core.errors import InputError, needs_extra
from vla_guard.episodes.recorder import Recorder
from vla_guard.guard import Guard
from vla_guard.handoff import Supervisor

with needs_extra("gym"):
    import gymnasium

# For each guard, the wrapper whose episode it is following.
_USERS: weakref.WeakKeyDictionary[Guard, weakref.ref["GuardWrapper"]] = weakref.WeakKeyDictionary()


class GuardWrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Judges each action before the environment sees it, and puts the verdict in `info["verdict"]`.

    An alarming action is not executed: `step` repeats the last observation with `truncated` set.
    If the policy is `guard.wrap(model)`, it has judged the action already, and that verdict counts.

    Args:
        env: Its actions have shape (dof,).
        guard: While another environment's episode has it, this one uses a copy.
        task: The instruction, unless `reset` is given `options={"task": ...}`.
        signals: From an observation to what was measured, as the arguments of `Guard.observe`.
        recorder: Gets every step. Start and end its episodes yourself.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        guard: Guard,
        task: str | None = None,
        *,
        signals: Callable[[Any], Mapping[str, Any]] | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, guard=guard, task=task, signals=signals, recorder=recorder, _disable_deepcopy=True
        )
        super().__init__(env)
        self.guard = self._given_guard = guard
        self.task = task
        self._signals = signals
        self._recorder = recorder
        self._supervisor: Supervisor | None = None
        self._observation = None
        self._in_episode = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        self._claim_guard()
        self._in_episode = True
        self._supervisor = Supervisor(self.guard, recorder=self._recorder)
        self._supervisor.reset((options or {}).get("task", self.task))
        self._see(observation)
        return observation, {**info, "verdict": self.guard.verdict}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._supervisor is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if self.guard is not self._given_guard and self._given_guard.awaits_confirmation:
            raise InputError(
                "This action seems to have been judged by a guard that another environment is using. "
                "Give each environment a guard.copy(), and wrap the model with that."
            )
        if self._supervisor.admit(action) is None:
            self._in_episode = False
            return copy.deepcopy(self._observation), 0.0, False, True, {"verdict": self.guard.verdict}
        observation, reward, terminated, truncated, info = super().step(action)
        self._see(observation)
        if terminated or truncated:
            self._in_episode = False
        return observation, reward, terminated, truncated, {**info, "verdict": self.guard.verdict}

    def close(self) -> None:
        self._in_episode = False
        super().close()

    def _see(self, observation: Any) -> None:
        self._observation = observation
        if self._signals:
            self.guard.observe(**self._signals(observation))

    def _claim_guard(self) -> None:
        given = self._given_guard
        user = _USERS[given]() if given in _USERS else None
        if user is not None and user is not self:
            if user._in_episode:
                self.guard = given.copy(given.on_alarm)
                return
            # Its episode is over, and it must not take this one's verdicts for its own.
            user._supervisor = None
        _USERS[given] = weakref.ref(self)
        self.guard = given
