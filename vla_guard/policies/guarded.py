"""What `guard.wrap(model)` and `recorder.wrap(model)` return."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError, needs_extra
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Chunk
from vla_guard.policies.identity import action_statistics, identify, output_head
from vla_guard.policies.steps import step_from
from vla_guard.policies.tokens import Prediction


class GuardLike(Protocol):
    """What a wrapped model needs of a `Guard`."""

    @property
    def signals(self) -> set[str]: ...

    def scored_space(self, dof: int) -> ActionSpace: ...

    def check_model(self, model: ModelIdentity) -> None: ...

    def judge(self, chunk: Chunk) -> object: ...


class RecorderLike(Protocol):
    """What a wrapped model needs of a `Recorder`."""

    features: bool

    def scored_space(self, dof: int) -> ActionSpace: ...

    def follow(self, guard: Any) -> None: ...

    def set_model(self, model: ModelIdentity) -> None: ...

    def add_chunk(self, chunk: Chunk) -> None: ...


class GuardedPolicy:
    """The model, except that every action is judged and recorded before it is returned.

    Attributes and other methods are the model's own. One that would predict past the guard is refused.
    Wrapping a wrapped model gives one policy with both its guard and its recorder.
    """

    def __init__(
        self,
        model: Any,
        *,
        guard: GuardLike | None = None,
        recorder: RecorderLike | None = None,
        allow_other_model: bool = False,
    ) -> None:
        if isinstance(model, GuardedPolicy):
            if (guard and model._guard not in (None, guard)) or (recorder and model._recorder):
                raise InputError("This model is already wrapped. Wrap the model that its detach() returns.")
            guard, recorder = guard or model._guard, recorder or model._recorder
            allow_other_model |= model._allow_other_model
            model = model._model
        if not hasattr(model, "predict_action") or not hasattr(model, "language_model"):
            raise InputError(
                f"{type(model).__name__} is not an OpenVLA: wrap needs predict_action and language_model. "
                "For any other policy, pass each action to guard.update or recorder.add."
            )
        self._model: Any = model
        self._guard: GuardLike | None = guard
        self._recorder: RecorderLike | None = recorder
        self._allow_other_model: bool = allow_other_model
        self._checked_keys: set[str | None] = set()
        self._reader = _reader_for(model)
        if guard and recorder:
            recorder.follow(guard)
        if len(getattr(model, "norm_stats", ())) == 1:
            self._check_model(None)

    def predict_action(self, *args: Any, **kwargs: Any) -> Array:
        """The model's own call and result. The result comes back after an alarm too."""
        if not (self._guard or self._recorder):
            return self._model.predict_action(*args, **kwargs)
        return self.predict_with_entropy(*args, **kwargs).action

    def predict_with_entropy(self, *args: Any, features: bool = False, **kwargs: Any) -> Prediction:
        """`predict_action`, with the entropies and, if asked for, the features."""
        unnorm_key = args[1] if len(args) > 1 else kwargs.get("unnorm_key")
        self._check_model(unnorm_key)
        features = features or self._wants_features()
        prediction = self._reader.predict_with_entropy(*args, features=features, **kwargs)
        self._pass_on(prediction, unnorm_key)
        return prediction

    def act(
        self,
        images: Sequence[Array],
        instructions: Sequence[str],
        unnorm_key: str | None = None,
        *,
        features: bool = False,
    ) -> list[Prediction]:
        """The model's `act`, for one image, since one guard follows one robot."""
        if len(images) != 1 and (self._guard or self._recorder):
            raise InputError(
                f"A wrapped model follows one robot, so act() takes one image, not {len(images)}. For a "
                "batch, call the model itself and pass each robot's action to its own guard.copy()."
            )
        self._check_model(unnorm_key)
        features = features or self._wants_features()
        predictions = self._model.act(images, instructions, unnorm_key, features=features)
        self._pass_on(predictions[0], unnorm_key)
        return predictions

    def detach(self) -> Any:
        """Stop judging and recording, and return the model."""
        self._guard = self._recorder = None
        return self._model

    def __copy__(self) -> "GuardedPolicy":
        return self._around(self._model)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A wrapped model cannot be deep-copied or pickled, since the copy's verdicts would go unread. "
            "Copy the model that detach() returns, and wrap the copy."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        if not (self._guard or self._recorder):
            return found
        return self._forwarding(found) if inspect.ismethod(found) else self._kept_wrapped(found)

    def __setattr__(self, name: str, value: Any) -> None:
        # The official scripts assign `norm_stats`, and it is the model that must see it.
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(getattr(self._model.predict_action, "__self__", self._model), name, value)
            self._checked_keys.clear()

    def _wants_features(self) -> bool:
        guard_reads_them = self._guard is not None and "features" in self._guard.signals
        return guard_reads_them or (self._recorder is not None and self._recorder.features)

    def _pass_on(self, prediction: Prediction, unnorm_key: str | None) -> None:
        owner = self._guard or self._recorder
        if owner is None:
            return
        space = owner.scored_space(len(prediction.action))
        chunk = Chunk([step_from(prediction, action_statistics(self._model, unnorm_key), space)])
        if self._guard:
            self._guard.judge(chunk)
        if self._recorder:
            self._recorder.add_chunk(chunk)

    def _check_model(self, unnorm_key: str | None) -> None:
        if unnorm_key in self._checked_keys:
            return
        identity = identify(self._model, unnorm_key)
        if self._guard and not self._allow_other_model:
            self._guard.check_model(identity)
        if self._recorder:
            self._recorder.set_model(identity)
        self._checked_keys.add(unnorm_key)

    def _forwarding(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """`method`, stopped if it runs the output head, and with any model that it returns still wrapped."""

        def refuse(*hook_arguments: Any) -> NoReturn:
            raise InputError(
                f"{method.__name__}() would give actions that are neither judged nor recorded. "
                "Call predict_action, or use the model that detach() returns."
            )

        def forwarded(*args: Any, **kwargs: Any) -> Any:
            with output_head(self._model).register_forward_hook(refuse):
                return self._kept_wrapped(method(*args, **kwargs))

        return forwarded

    def _kept_wrapped(self, found: Any) -> Any:
        """`policy.eval()`, `policy.named_modules()` and PEFT's `policy.base_model` all hand out the model."""
        if found is self._model:
            return self
        if inspect.isgenerator(found):
            return (self._kept_wrapped(item) for item in found)
        if type(found) is tuple:
            return tuple(map(self._kept_wrapped, found))
        return self._around(found) if hasattr(found, "predict_action") else found

    def _around(self, model: Any) -> "GuardedPolicy":
        """`model`, under this policy's guard and recorder."""
        policy = object.__new__(GuardedPolicy)
        vars(policy).update(vars(self), _model=model, _reader=_reader_for(model))
        return policy


def _reader_for(model: Any) -> Any:
    """Our own model reports its entropies itself, since no hook fires inside a CUDA graph."""
    if hasattr(model, "predict_with_entropy"):
        return model
    # Imported here because it needs torch, which a guard of actions alone does not.
    with needs_extra("model"):
        from vla_guard.policies.hook import LogitHook

    return LogitHook(model)
