"""A Gymnasium wrapper: an alarm truncates the episode."""

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from vla_guard.core.errors import InputError, needs_extra
from vla_guard.core.step import Step
from vla_guard.guard import Guard
from vla_guard.supervisor import Recorder, Supervisor

with needs_extra("gym"):
    import gymnasium

# For each guard and each recorder, the wrapper that is using it.
_USERS: weakref.WeakKeyDictionary[Guard | Recorder, weakref.ref["GuardWrapper"]] = weakref.WeakKeyDictionary()


class GuardWrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Judges each action before the environment sees it, and puts the verdict in `info["verdict"]`.

    An alarming action is not executed: `step` repeats the last observation with `truncated` set.
    If the policy is `guard.wrap(model)`, it has judged the action already, and that verdict counts.

    Args:
        env: Its actions have shape (dof,).
        guard: While another environment's episode has it, this one uses a copy.
        task: The instruction. `reset(options={"task": ...})` changes it, for later episodes too.
        signals: From an observation to what was measured, as the arguments of `Guard.observe`.
        recorder: Gets every step of this environment, and of no other. Its `end` gives an outcome.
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
        self._read_signals = signals
        self._recorder = recorder
        self._supervisor: Supervisor | None = None
        self._observation = None
        self._signals: Mapping[str, Any] = {}
        self._in_episode = False
        # The given guard's latest step, as of this environment's last action.
        self._given_guards_step: Step | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._claim_recorder()
        observation, info = super().reset(seed=seed, options=options)
        self._claim_guard()
        self._in_episode = True
        # An autoreset passes no options, and is still the same task.
        self.task = (options or {}).get("task", self.task)
        if self._recorder:
            self._recorder.follow(self.guard)
        self._supervisor = self._recorder.supervisor if self._recorder else Supervisor(self.guard)
        self._supervisor.reset(self.task)
        self._see(observation)
        return observation, {**info, "verdict": self.guard.verdict}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._supervisor is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if self._recorder:
            self._recorder.check_started()
        owner = _user_of(self._given_guard)
        if owner and owner is not self and owner._has_unexecuted_verdict():
            raise InputError(
                "This action seems to have been judged by a guard that another environment is using. "
                "Give each environment a guard.copy(), and wrap the model with that."
            )
        admitted = self._supervisor.step(lambda: action, **self._signals)
        self._given_guards_step = self.guard.last_step
        if admitted is None:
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

    def _has_unexecuted_verdict(self) -> bool:
        judged = self.guard.last_step
        return judged is not None and judged is not self._given_guards_step

    def _see(self, observation: Any) -> None:
        self._observation = observation
        if self._read_signals:
            self._signals = self._read_signals(observation)
            # A wrapped model is called before `step`, and must have them by then.
            self.guard.observe(**self._signals)

    def _claim_recorder(self) -> None:
        if self._recorder is None:
            return
        user = _user_of(self._recorder)
        if user is not None and user is not self:
            if user._in_episode:
                raise InputError(
                    "Another environment is using this recorder, and their steps would be mixed. "
                    "Give each environment a Recorder with a folder of its own."
                )
            user._supervisor = None
        _USERS[self._recorder] = weakref.ref(self)

    def _claim_guard(self) -> None:
        given = self._given_guard
        user = _user_of(given)
        if user is not None and user is not self:
            if user._in_episode:
                self.guard = given.copy(given.on_alarm)
                return
            # Its episode is over, and it must not take this one's verdicts for its own.
            user._supervisor = None
        _USERS[given] = weakref.ref(self)
        self.guard = given


def _user_of(shared: Guard | Recorder) -> GuardWrapper | None:
    return _USERS[shared]() if shared in _USERS else None
