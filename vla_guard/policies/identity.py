"""What can be read from any OpenVLA model, ours or the official class, without running it."""

from pathlib import Path
from typing import Any

from vla_guard.core.provenance import ModelIdentity
from vla_guard.policies.tokens import ActionStatistics, resolve_key


def output_head(model: Any) -> Any:
    """The layer that turns the last hidden state into logits."""
    return model.language_model.lm_head


def action_statistics(model: Any, unnorm_key: str | None) -> ActionStatistics:
    """The statistics that scale the model's actions under `unnorm_key`."""
    return model.norm_stats[resolve_key(model.norm_stats, unnorm_key)]["action"]


def identify(model: Any, unnorm_key: str | None) -> ModelIdentity:
    """What guard files and runs store of a model, so that another model is noticed."""
    statistics = action_statistics(model, unnorm_key)
    name = str(getattr(model, "name_or_path", ""))
    folder = Path(name).expanduser()
    on_hub = name.count("/") == 1 and not folder.exists()
    return ModelIdentity(
        # A folder's path means nothing on another machine, and guard files travel.
        checkpoint=name if on_hub else folder.name or None,
        on_hub=on_hub,
        width=int(output_head(model).in_features),
        unnorm_key=resolve_key(model.norm_stats, unnorm_key),
        action_low=[float(value) for value in statistics["q01"]],
        action_high=[float(value) for value in statistics["q99"]],
    )
