"""What a LeRobot data set itself records of how each episode ended."""

from collections.abc import Mapping

import numpy as np

from vla_guard.episodes.lerobot.frames import Frames
from vla_guard.episodes.lerobot.metadata import SUCCESS_COLUMNS, ListedEpisode
from vla_guard.episodes.outcomes import parse_yes_or_no

REWARD_COLUMNS = ("next.reward", "reward")


def recorded_successes(
    episodes: Mapping[int, Frames], listing: Mapping[int, ListedEpisode]
) -> tuple[dict[int, bool | None], list[str]]:
    """Whether each episode succeeded, or None where that is not recorded, and notes.

    An episode's entry in `meta/episodes` comes first, then a success column of its frames. A reward
    counts only in a data set that has neither.
    """
    successes = {index: _success(index, frames, listing.get(index)) for index, frames in episodes.items()}
    recorded = set(successes.values()) - {None}
    if recorded == {False}:
        return successes, ["no episode is recorded as a success. --outcomes succeeded=... overrules that."]
    column = None if recorded else _sparse_reward(episodes)
    if column is None:
        return successes, []
    rewarded: dict[int, bool | None] = {i: bool(frames[column].any()) for i, frames in episodes.items()}
    return rewarded, [f"an episode whose {column} reaches 1 is read as a success."]


def _success(index: int, frames: Frames, listed: ListedEpisode | None) -> bool | None:
    if listed and listed.success is not None:
        cells, where = listed.success, "success in meta/episodes"
    else:
        where = next((column for column in SUCCESS_COLUMNS if column in frames), "")
        cells = frames.get(where, [])
    flags = {parse_yes_or_no(cell, f"Episode {index}'s {where}") for cell in np.unique(cells)} - {None}
    # As in LeRobot's own evaluation, an episode succeeded if any of its frames did.
    return any(flags) if flags else None


def _sparse_reward(episodes: Mapping[int, Frames]) -> str | None:
    """The reward's column, unless the reward is shaped, staged, for staying alive, or always zero."""
    for column in REWARD_COLUMNS:
        if all(column in frames and frames[column].ndim == 2 for frames in episodes.values()):
            rewards = [frames[column] for frames in episodes.values()]
            is_sparse = set(np.unique(np.concatenate(rewards))) == {0, 1}
            for_staying_alive = any(rows[0].any() and not rows[-1].any() for rows in rewards)
            return column if is_sparse and not for_staying_alive else None
    return None
