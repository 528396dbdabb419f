"""What a guard file says of the episodes that it came from."""

from datetime import date

from vla_guard.calibration.records import Records
from vla_guard.core.profile import ActionProfile
from vla_guard.core.provenance import Provenance
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import common_model


def describe_calibration(
    dataset: Dataset,
    records: Records,
    method: str,
    false_alarms: float | None,
    reads_entropy: bool,
) -> Provenance:
    """The `calibrated_on` section of a guard fitted to the `records` of `dataset`."""
    episodes = dataset.unaided()
    return Provenance(
        dof=episodes[0].dof,
        successes=int(records.fair_successes.sum()),
        failures=int((~records.success).sum()),
        method=method,
        false_alarms=false_alarms,
        suites=sorted({episode.suite for episode in episodes if episode.suite}),
        model=common_model(episodes),
        entropy_from_safe=dataset.entropy_from_safe and reads_entropy,
        date=date.today().isoformat(),
        chunk_steps=dataset.chunk_steps,
        control_rate=dataset.control_rate,
        signal_sizes={name: rows.shape[1] for episode in episodes for name, rows in episode.signals.items()},
        profile=ActionProfile.of(dataset.action_space, [(e.actions, e.signals) for e in episodes]),
        episodes=sorted({episode.fingerprint for episode in episodes}),
    )
