"""How a run went, in a few numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from vla_guard.episodes.record import Episode


def run_totals(episodes: Sequence[Episode]) -> dict[str, Any]:
    """What `run --json` prints. Crashed episodes are listed, but count in no share."""
    played = [episode for episode in episodes if not episode.error]
    steered = [_operator_steps(episode) for episode in played]
    return {
        "success_rate": _share(sum(episode.success for episode in played), len(played)),
        "operator_episode_share": _share(sum(map(bool, steered)), len(played)),
        "operator_step_share": _share(sum(steered), sum(map(len, played))),
        "outcomes": dict(Counter(episode.outcome.value for episode in episodes).most_common()),
        "episodes": [_row(episode) for episode in episodes],
    }


def _row(episode: Episode) -> dict[str, Any]:
    return {
        "episode": episode.name,
        "success": episode.success,
        "steps": len(episode),
        "outcome": episode.outcome.value,
        "alarm_step": episode.alarms[0].step if episode.alarms else None,
        "operator_steps": _operator_steps(episode),
        "error": episode.error,
    }


def _operator_steps(episode: Episode) -> int:
    """The steps in which a person had control, without those in which the arm only waited for one."""
    if episode.intervention is None:
        return 0
    waited = 0 if episode.waiting is None else episode.waiting.sum()
    return int(episode.intervention.sum() - waited)


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
