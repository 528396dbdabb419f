"""OpenVLA's action tokens, and the statistics that turn them into actions in the robot's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError

# The `unnorm_key` of statistics that were saved without a data set's name.
DEFAULT_KEY = "default"


class ActionStatistics(TypedDict, total=False):
    """How a training set's actions were normalised to [-1, 1]. Each list has one value for each axis.

    Attributes:
        q01: The 1st percentile in the robot's units, which became -1.
        q99: The 99th percentile, which became +1.
        mask: False for an axis that was not normalised, such as the gripper. It may be absent.
    """

    q01: list[float]
    q99: list[float]
    mask: list[bool]


class DatasetStatistics(TypedDict):
    """The part that we read of a model's `norm_stats[unnorm_key]`."""

    action: ActionStatistics


class Prediction(NamedTuple):
    """One action as OpenVLA returns it, with what was read from the model on the way.

    Attributes:
        action: Shape (axes,), in the checkpoint's units.
        entropy: Nats for each axis, shape (axes,). None if the logits could not be read.
        fault: Why the action cannot be trusted, or None if it can.
        features: The last hidden state, averaged over the action's tokens, shape (width,). None unless
            it was asked for.
    """

    action: Array
    entropy: Array | None
    fault: str | None = None
    features: Array | None = None


@dataclass(frozen=True)
class ActionTokens:
    """The `bins` ids just below `end` are actions, in reverse: the highest id is the lowest value.

    Attributes:
        end: The tokenizer's vocabulary size. The output head is wider, since it is padded.
        bins: How many ids stand for actions.
    """

    end: int = 32000
    bins: int = 256

    @property
    def start(self) -> int:
        """The lowest action id."""
        return self.end - self.bins

    def encode(self, normalised: Array) -> Array:
        """The ids that training assigns to normalised values in [-1, 1], in the same shape."""
        return self.end - np.digitize(np.clip(normalised, -1, 1), np.linspace(-1, 1, self.bins))

    def decode(self, ids: Array, stats: ActionStatistics) -> Array:
        """Ids of shape (..., axes) as actions in the robot's units, by OpenVLA's exact arithmetic."""
        edges = np.linspace(-1, 1, self.bins)
        centres = (edges[:-1] + edges[1:]) / 2
        normalised = centres[np.clip(self.end - 1 - ids, 0, self.bins - 2)]
        low, high = np.array(stats["q01"]), np.array(stats["q99"])
        return np.where(stats.get("mask", True), 0.5 * (normalised + 1) * (high - low) + low, normalised)

    def fault(self, ids: list[float]) -> str | None:
        """Describe the first id that is not an action token. `decode` would clip it to full speed."""
        start, end = self.start, self.end
        for axis, token in enumerate(ids):
            if not start <= token < end:
                return f"the model chose token {token:.0f} for axis {axis}, which is outside the action range"
        return None


def resolve_key(norm_stats: Mapping[str, DatasetStatistics], unnorm_key: str | None) -> str:
    """The data set whose statistics scale the actions. It may be left out when there is only one."""
    if not norm_stats:
        raise InputError("This model has no action statistics. Put dataset_statistics.json in its folder.")
    if unnorm_key is None and len(norm_stats) == 1:
        return next(iter(norm_stats))
    if unnorm_key is None or unnorm_key not in norm_stats:
        raise InputError(
            f"unnorm_key is {unnorm_key!r}, but this checkpoint has statistics for: {', '.join(norm_stats)}"
        )
    return unnorm_key


def read_norm_stats(statistics: Any) -> dict[str, DatasetStatistics]:
    """Check the content of a dataset_statistics.json, and return it keyed by data set.

    Raises:
        InputError: A data set has no usable `q01` and `q99` for its actions.
    """
    if not isinstance(statistics, dict):
        raise InputError(f"Action statistics must be a mapping, not {statistics!r:.60}.")
    # OpenVLA's data loader saves a single data set's statistics without its name.
    if isinstance(statistics.get("action"), dict) and "action" not in statistics["action"]:
        statistics = {DEFAULT_KEY: statistics}
    for name, entry in statistics.items():
        if not _has_action_range(entry):
            raise InputError(
                f"The statistics of {name!r:.60} need an 'action' entry with 'q01' and 'q99', and optionally "
                "'mask': lists of finite numbers, one for each axis."
            )
    return statistics


def _has_action_range(entry: Any) -> bool:
    try:
        action = entry["action"]
        table = np.array([action["q01"], action["q99"], action.get("mask", action["q01"])], dtype=float)
    except (KeyError, TypeError, ValueError):
        return False
    return table.ndim == 2 and table.size > 0 and bool(np.isfinite(table).all())
