"""What a guard was calibrated on, and whether a model plainly differs from that."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vla_guard.core.errors import InputError


@dataclass(frozen=True)
class ModelIdentity:
    """What tells two checkpoints apart, yet survives copying, quantising and wrapping in PEFT."""

    checkpoint: str | None
    on_hub: bool
    width: int
    unnorm_key: str
    action_low: list[float]
    action_high: list[float]

    def difference(self, other: "ModelIdentity") -> str | None:
        if self.width != other.width:
            return f"its language model is {other.width} wide, not {self.width}"
        ours, theirs = self.action_low + self.action_high, other.action_low + other.action_high
        if len(ours) != len(theirs) or not np.allclose(ours, theirs, atol=1e-4):
            return f"its action statistics ({other.unnorm_key}) are not those recorded ({self.unnorm_key})"
        if self.on_hub and other.on_hub and self.checkpoint != other.checkpoint:
            return f"it is {other.checkpoint}, not {self.checkpoint}"
        return None


@dataclass(frozen=True)
class Provenance:
    """The `calibrated_on` section of a guard file.

    `entropy_from_safe` is set when the score reads entropies and SAFE's logger recorded them.
    `gripper_open` is how the data wrote an open gripper (-1, 0 or 1), if it was only ever open or closed.
    `episodes` holds fingerprints, by which evaluation spots a guard scored on its own episodes.
    """

    dof: int
    successes: int
    failures: int
    method: str
    false_alarms: float | None
    suites: list[str] = field(default_factory=list)
    model: ModelIdentity | None = None
    entropy_from_safe: bool = False
    gripper_open: int | None = None
    episodes: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Provenance":
        fields = {name.replace("safe_entropy", "entropy_from_safe"): v for name, v in fields.items()}
        model = fields.get("model")
        return cls(**{**fields, "model": ModelIdentity(**model) if model else None})

    def check_model(self, model: ModelIdentity) -> None:
        if self.entropy_from_safe:
            raise InputError(
                "This guard was calibrated on SAFE's entropies, whose token range is one off and drops the "
                "gripper-open token. Calibrate on a vla-guard run, or on the same files with --no-entropy."
            )
        if len(model.action_low) != self.dof:
            raise InputError(f"This guard takes {self.dof} axes, but the model has {len(model.action_low)}.")
        if self.model and (difference := self.model.difference(model)):
            raise InputError(
                f"This guard was calibrated on another model: {difference}. Calibrate on this model's "
                "episodes, or pass --allow-other-model (allow_other_model=True in Python)."
            )
