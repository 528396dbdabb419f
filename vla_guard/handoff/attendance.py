"""What part a person took in a recorded episode."""

from vla_guard.episodes.record import Episode
from vla_guard.handoff.control import NOBODY_ANSWERED


def was_steered(episode: Episode) -> bool:
    """Whether a person had control at any step. Waiting for one does not count."""
    if episode.intervention is None:
        return False
    waiting = False if episode.waiting is None else episode.waiting
    return bool((episode.intervention != waiting).any())


def was_unattended(episode: Episode) -> bool:
    """Whether the episode needed a person and none came, so that it is to be played again."""
    return episode.ending == NOBODY_ANSWERED and not was_steered(episode)
