"""Guesses at the next action's tokens, from the actions before it. A wrong guess costs only time."""

import heapq
from collections.abc import Sequence

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.policies.tokens import ActionTokens

# The parent of a guess for the first axis.
PROMPT = -1

# The weights of the two priors in `Drafter`'s equation, in observed steps.
NEARBY_WEIGHT = 4.0
RECENT_WEIGHT = 4.0
# The share of the recent tokens' weight that is left after one more step.
RECENT_DECAY = 0.8


class Draft:
    """A tree of guessed tokens, in which each path from the prompt is one way for the action to begin.

    Attributes:
        tokens: Each node's token id. A parent comes before its children.
        parents: Each node's parent, as an index into `tokens`, or `PROMPT`.
    """

    def __init__(self, chain: Sequence[int] = ()) -> None:
        """Start with the tokens of `chain`, one after the other."""
        self.tokens = list(chain)
        self.parents = list(range(PROMPT, len(chain) - 1))

    def add(self, parent: int, token: int) -> int:
        """Guess that `token` follows the node `parent`, and return the new node."""
        self.tokens.append(token)
        self.parents.append(parent)
        return len(self.tokens) - 1

    def child(self, parent: int, token: int) -> int | None:
        """The node that guessed `token` after `parent`, if there is one."""
        for node in range(parent + 1, len(self.tokens)):
            if self.parents[node] == parent and self.tokens[node] == token:
                return node
        return None

    def ancestry(self, size: int) -> Array:
        """Booleans of shape (size, size): whether node j is node i or one of its ancestors."""
        ancestry = np.eye(size, dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != PROMPT:
                ancestry[node] |= ancestry[parent]
        return ancestry


class Drafter:
    """Learns from one robot's actions as they come, and drafts the likeliest beginnings of its next action.

    On each axis, with p the previous token, the odds of a token t are

        followed[p, t] + NEARBY_WEIGHT * nearby(t - p) + RECENT_WEIGHT * recent(t)

    where `followed` counts how often t has come after p, `nearby(d)` falls as 1 / (1 + |d|)^1.5, and
    `recent` is how often t was chosen lately. Nothing is fitted beforehand, so it suits any robot.
    """

    _previous: Array
    _followed: Array
    _recent: Array
    # For each axis, the likeliest next tokens with their probabilities. Filled once for each action.
    _ranked: list[list[tuple[int, float]]]

    def __init__(self, tokens: ActionTokens) -> None:
        self._tokens = tokens
        distances = np.arange(1 - tokens.bins, tokens.bins)
        nearby = (1.0 + np.abs(distances)) ** -1.5
        self._nearby = nearby / nearby.sum()
        self._start_over(axes=0)

    def draft(self, known: Sequence[int], axes: int, size: int) -> Draft:
        """The tokens that are `known` already, then the likeliest ways to go on.

        Args:
            known: The action's tokens so far.
            axes: The action's length. Its last token is never guessed, since nothing is computed from it.
            size: The most nodes that the draft may have, `known` included.
        """
        draft = Draft(known)
        if axes != len(self._previous):
            return draft
        # Read once, since another thread's `learn` may clear it.
        ranked = self._ranked = self._ranked or [self._rank(axis, size) for axis in range(axes - 1)]
        # Each entry is (minus the path's probability, parent, the parent's probability, axis, rank).
        frontier: list[tuple[float, int, float, int, int]] = []

        def offer(parent: int, parent_chance: float, axis: int, rank: int) -> None:
            if axis < axes - 1 and rank < len(ranked[axis]):
                chance = parent_chance * ranked[axis][rank][1]
                heapq.heappush(frontier, (-chance, parent, parent_chance, axis, rank))

        offer(len(known) - 1, 1.0, len(known), 0)
        while frontier and len(draft.tokens) < size:
            minus_chance, parent, parent_chance, axis, rank = heapq.heappop(frontier)
            node = draft.add(parent, ranked[axis][rank][0])
            offer(node, -minus_chance, axis + 1, 0)
            offer(parent, parent_chance, axis, rank + 1)
        return draft

    def learn(self, ids: Sequence[int]) -> None:
        """Take note of the tokens of the action that was just decoded."""
        bins = np.clip(np.array(ids) - self._tokens.start, 0, self._tokens.bins - 1)
        axes = np.arange(len(bins))
        if len(bins) == len(self._previous):
            self._followed[axes, self._previous, bins] += 1
        else:
            self._start_over(len(bins))
        self._recent *= RECENT_DECAY
        self._recent[axes, bins] += 1 - RECENT_DECAY
        self._previous = bins
        self._ranked = []

    def _start_over(self, axes: int) -> None:
        bins = self._tokens.bins
        self._followed = np.zeros((axes, bins, bins), dtype=np.float32)
        self._recent = np.zeros((axes, bins))
        self._ranked = []
        # Last, since its length tells other threads that the rest is ready.
        self._previous = np.zeros(axes, dtype=int)

    def _rank(self, axis: int, count: int) -> list[tuple[int, float]]:
        """The `count` likeliest tokens for `axis` with their probabilities, the likeliest first."""
        bins, previous = self._tokens.bins, self._previous[axis]
        nearby = self._nearby[bins - 1 - previous :][:bins]
        odds = self._followed[axis, previous] + NEARBY_WEIGHT * nearby + RECENT_WEIGHT * self._recent[axis]
        likeliest = np.argsort(-odds, kind="stable")[:count]
        chances = odds[likeliest] / odds.sum()
        return list(zip((self._tokens.start + likeliest).tolist(), chances.tolist()))
