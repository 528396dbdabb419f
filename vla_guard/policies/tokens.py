"""Action tokens: which ids they are, and the numbers they stand for."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError


class Prediction(NamedTuple):
    """One action as OpenVLA returns it, with what was read from the model on the way.

    Attributes:
        action: Shape (axes,), in the checkpoint's units.
        entropy: Nats for each axis, shape (axes,). None if the logits could not be read.
        fault: Why the action cannot be trusted, if so.
        features: The last hidden state, as the output head gets it, averaged over the action's tokens.
            Shape (width,), and only when asked for.
    """

    action: Array
    entropy: Array | None
    fault: str | None = None
    features: Array | None = None


@dataclass(frozen=True)
class ActionTokens:
    """The `bins` ids just below `end` are actions, in reverse: the highest id is the lowest value.

    `end` is the tokenizer's size, not the head's, which is padded past it.
    """

    end: int = 32000
    bins: int = 256

    @property
    def start(self) -> int:
        return self.end - self.bins

    def encode(self, normalised: Array) -> Array:
        """The training targets for values in [-1, 1]."""
        return self.end - np.digitize(np.clip(normalised, -1, 1), np.linspace(-1, 1, self.bins))

    def decode(self, ids: Array, stats: dict[str, Any]) -> Array:
        """Physical actions, by the official arithmetic to the last bit."""
        edges = np.linspace(-1, 1, self.bins)
        centres = (edges[:-1] + edges[1:]) / 2
        normalised = centres[np.clip(self.end - 1 - ids, 0, self.bins - 2)]
        low, high = np.array(stats["q01"]), np.array(stats["q99"])
        return np.where(stats.get("mask", True), 0.5 * (normalised + 1) * (high - low) + low, normalised)

    def fault(self, ids: list[float]) -> str | None:
        """Names a token that is no action. Decoding would silently clip it to a full-speed move."""
        start, end = self.start, self.end
        for axis, token in enumerate(ids):
            if not start <= token < end:
                return f"the model chose token {token:.0f} for axis {axis}, which is outside the action range"
        return None


def resolve_key(norm_stats: dict[str, Any], unnorm_key: str | None) -> str:
    """The data set whose statistics scale the actions. It may be left out when there is only one."""
    if unnorm_key is None and len(norm_stats) == 1:
        return next(iter(norm_stats))
    if unnorm_key is None or unnorm_key not in norm_stats:
        raise InputError(
            f"unnorm_key is {unnorm_key!r}, but this checkpoint has statistics for: {', '.join(norm_stats)}"
        )
    return unnorm_key
