"""What `guard.wrap(model)` returns."""

from pathlib import Path
from typing import Any

from vla_guard.core.actions import Array, to_executed
from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.guard import Guard
from vla_guard.policies.hook import LogitHook, output_head
from vla_guard.policies.tokens import resolve_key


class GuardedPolicy:
    """The model, except that each `predict_action` also updates the guard before it returns."""

    def __init__(self, model: Any, guard: Guard, allow_other_model: bool = False) -> None:
        if isinstance(model, GuardedPolicy):
            raise InputError("This model is already guarded. Wrap the model that its detach() returns.")
        if not hasattr(model, "predict_action") or not hasattr(model, "language_model"):
            raise InputError(
                f"{type(model).__name__} is not an OpenVLA: wrap needs predict_action and language_model. "
                "Guard any other policy with guard.update(action=...)."
            )
        self._model = model
        self._guard: Guard | None = guard
        # Our own model reports its entropies itself, since no hook fires inside a CUDA graph.
        self._source = model if hasattr(model, "predict_with_entropy") else LogitHook(model)
        self._provenance = None if allow_other_model else guard.provenance
        self._checked_keys: set[str | None] = set()
        if len(getattr(model, "norm_stats", ())) == 1:
            self._check_model(None)

    def predict_action(self, *args: Any, **kwargs: Any) -> Array:
        if self._guard is None:
            return self._model.predict_action(*args, **kwargs)
        self._check_model(args[1] if len(args) > 1 else kwargs.get("unnorm_key"))
        action, entropy, fault, _ = self._source.predict_with_entropy(*args, **kwargs)
        self._guard.update(action=to_executed(action), entropy=entropy, fault=fault, converted=True)
        return action

    def detach(self) -> Any:
        """Stop updating the guard, and return the model."""
        self._guard = None
        return self._model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        if name not in ("to", "cuda", "cpu", "eval", "float", "half", "bfloat16"):
            return found

        # These return the model, so `policy = policy.eval()` would silently lose the guard.
        def chained(*args: Any, **kwargs: Any) -> "GuardedPolicy":
            found(*args, **kwargs)
            return self

        return chained

    def __setattr__(self, name: str, value: Any) -> None:
        # The official scripts assign `norm_stats`, and it is the model that must see it.
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(getattr(self._model.predict_action, "__self__", self._model), name, value)
            self._checked_keys.clear()

    def _check_model(self, unnorm_key: str | None) -> None:
        if self._provenance and unnorm_key not in self._checked_keys:
            self._provenance.check_model(identify(self._model, unnorm_key))
            self._checked_keys.add(unnorm_key)


def identify(model: Any, unnorm_key: str | None) -> ModelIdentity:
    key = resolve_key(model.norm_stats, unnorm_key)
    stats = model.norm_stats[key]["action"]
    name = str(getattr(model, "name_or_path", ""))
    folder = Path(name).expanduser()
    on_hub = name.count("/") == 1 and not folder.exists()
    return ModelIdentity(
        # A folder's path means nothing on another machine, and guard files travel.
        checkpoint=name if on_hub else folder.name or None,
        on_hub=on_hub,
        width=int(output_head(model).in_features),
        unnorm_key=key,
        action_low=[float(value) for value in stats["q01"]],
        action_high=[float(value) for value in stats["q99"]],
    )
