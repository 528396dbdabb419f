"""What a guard file says of the episodes that it came from."""

from collections.abc import Sequence
from datetime import date

from vla_guard.core.profile import ActionProfile
from vla_guard.core.provenance import Provenance
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode, common_model, failed


def describe_calibration(
    dataset: Dataset,
    episodes: Sequence[Episode],
    method: str,
    false_alarms: float | None,
    reads_entropy: bool,
) -> Provenance:
    """The `calibrated_on` section of a guard fitted to `episodes` of `dataset`."""
    failures = int(failed(episodes).sum())
    return Provenance(
        dof=episodes[0].dof,
        successes=len(episodes) - failures,
        failures=failures,
        method=method,
        false_alarms=false_alarms,
        suites=sorted({episode.suite for episode in episodes if episode.suite}),
        model=common_model(episodes),
        entropy_from_safe=dataset.entropy_from_safe and reads_entropy,
        date=date.today().isoformat(),
        chunk_steps=dataset.chunk_steps,
        signal_sizes={name: rows.shape[1] for episode in episodes for name, rows in episode.signals.items()},
        profile=ActionProfile.of(dataset.action_space, [(e.actions, e.signals) for e in episodes]),
        episodes=sorted({episode.fingerprint for episode in episodes}),
    )
