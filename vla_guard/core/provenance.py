"""What a guard was calibrated on, and whether a model plainly differs from that."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.profile import ActionProfile

SAFE_ENTROPY_DIFFERS = (
    "SAFE's logger takes entropy over token ids 31745 to 32000 instead of 31744 to 31999, which leaves out "
    "the token for an open gripper, so its entropies differ from vla-guard's."
)


@dataclass(frozen=True)
class ModelIdentity:
    """What tells two checkpoints apart, yet survives copying, quantising and wrapping in PEFT.

    Attributes:
        checkpoint: The Hub id, or the folder's own name.
        on_hub: Whether `checkpoint` is a Hub id.
        width: Of the language model's hidden state.
        unnorm_key: The data set whose statistics scale the actions.
        action_low: Those statistics' 1st percentile on each axis.
        action_high: Their 99th percentile.
    """

    checkpoint: str | None
    on_hub: bool
    width: int
    unnorm_key: str
    action_low: list[float]
    action_high: list[float]

    def difference(self, other: "ModelIdentity") -> str | None:
        """How `other` plainly differs from this model, or None."""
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

    Attributes:
        dof: The number of axes in an action.
        successes: How many successes the guard was calibrated on.
        failures: How many failures it was calibrated on.
        method: The name of the score that was chosen.
        false_alarms: The bound on the share of successes that alarm. None if the threshold bounds nothing.
        suites: The benchmark suites of the episodes, where known.
        model: The policy that played them, where known.
        entropy_from_safe: Set when the score reads entropies and SAFE's logger recorded them.
        date: Of the calibration, as YYYY-MM-DD.
        chunk_steps: For a policy that answers in chunks, how many actions of each were executed.
        control_rate: Steps a second, where known.
        signal_sizes: How many numbers each recorded signal has.
        profile: The extremes of the actions, by which other units are recognised.
        gripper_open: For a guard of format 1 or 2 that was calibrated on an undeclared gripper of 0s
            and 1s, which of the two it reads as open.
        from_demonstrations: Whether a person's episodes, and none of the policy's, set the threshold.
        episodes: Fingerprints, by which evaluation spots a guard scored on its own episodes.
    """

    dof: int
    successes: int
    failures: int
    method: str
    false_alarms: float | None
    suites: list[str] = field(default_factory=list)
    model: ModelIdentity | None = None
    entropy_from_safe: bool = False
    date: str | None = None
    chunk_steps: int | None = None
    control_rate: float | None = None
    signal_sizes: dict[str, int] = field(default_factory=dict)
    profile: ActionProfile | None = None
    gripper_open: Literal[0, 1] | None = None
    from_demonstrations: bool = False
    episodes: list[str] = field(default_factory=list)

    def check_rate(self, control_rate: float | None) -> None:
        """Raise `InputError` if the guard, which counts in steps, was calibrated at another control rate."""
        if (
            control_rate
            and self.control_rate
            and not math.isclose(control_rate, self.control_rate, rel_tol=0.1)
        ):
            raise InputError(
                f"This guard was calibrated at {self.control_rate:g} steps a second, not {control_rate:g}. "
                "Calibrate on episodes at this rate."
            )

    def check_model(self, model: ModelIdentity) -> None:
        """Raise `InputError` unless the guard's threshold can hold for `model`."""
        if self.entropy_from_safe:
            raise InputError(
                f"This guard was calibrated on SAFE's entropies. {SAFE_ENTROPY_DIFFERS} "
                "Calibrate on a vla-guard run, or on the same files with --no-entropy."
            )
        if len(model.action_low) != self.dof:
            raise InputError(f"This guard takes {self.dof} axes, but the model has {len(model.action_low)}.")
        difference = self.model.difference(model) if self.model else self._other_suite(model)
        if difference:
            raise InputError(
                f"This guard was calibrated on another model: {difference}. Calibrate on this model's "
                "episodes, or pass --allow-other-model (allow_other_model=True in Python)."
            )

    def _other_suite(self, model: ModelIdentity) -> str | None:
        """Tables name no model, but each LIBERO suite has a checkpoint, and statistics, of its own."""
        suite = model.unnorm_key.removesuffix("_no_noops")
        all_libero = all(name.startswith("libero_") for name in (suite, *self.suites))
        if self.suites and all_libero and suite not in self.suites:
            return f"this one is for {suite}, not {' or '.join(self.suites)}"
        return None
