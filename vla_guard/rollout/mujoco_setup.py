"""Which MuJoCo a run is played on, and what that means for resuming and replaying it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vla_guard.core.errors import InputError
from vla_guard.core.versions import installed
from vla_guard.episodes.run_folder import RUN_FILE, read_record
from vla_guard.rollout.plan import Job, Plan
from vla_guard.sim.mujoco_adapter import BASELINE, default_settings, settings_to_match


class MujocoSetup(NamedTuple):
    """A MuJoCo release, and the adapter's settings on it. Runs from before the adapter have None."""

    mujoco: str
    adapter: list[str] | None

    def __str__(self) -> str:
        return f"MuJoCo {self.mujoco}" + (f" with {', '.join(self.adapter)}" if self.adapter else "")

    def same_as(self, other: "MujocoSetup") -> bool:
        return self.mujoco == other.mujoco and set(self.adapter or ()) == set(other.adapter or ())


def current_setup(adapter: Sequence[str] | None) -> MujocoSetup:
    """The installed MuJoCo with `adapter`, or else with its default settings."""
    return MujocoSetup(str(installed("mujoco")), list(default_settings() if adapter is None else adapter))


def recorded_setup(folder: Path | None) -> MujocoSetup | None:
    """What the run in `folder` was begun on. None if there is no run, or it had no simulator."""
    if folder is None or not (folder / RUN_FILE).is_file():
        return None
    settings = read_record(folder).settings
    return MujocoSetup(settings["mujoco"], settings.get("adapter")) if settings.get("mujoco") else None


def check_resumable(folder: Path, begun_on: MujocoSetup, now: MujocoSetup) -> None:
    """Raise `InputError` if going on would mix two simulators in one run."""
    # Upgrading vla-guard moves such a run's user to the adapter, which stands in for that release.
    from_before_the_adapter = begun_on == MujocoSetup(BASELINE, None)
    if not (begun_on.same_as(now) or from_before_the_adapter):
        raise InputError(
            f"{folder} was begun on {begun_on}, and this is {now}. Install that release, choose another "
            "folder, or let `run` mix the two with --any-mujoco."
        )


def with_recorded_adapter(plan: Plan, jobs: Sequence[Job]) -> Plan:
    """`plan`, with the settings that bring a replay closest to its recording, unless it names its own."""
    sources = {job.recorded.source for job in jobs if job.recorded}
    if plan.adapter is not None or not sources:
        return plan
    setups = [_setup_of(source) for source in sources]
    choices = {settings_to_match(setup.mujoco, setup.adapter or ()) for setup in setups}
    if len(choices) > 1:
        recorded_on = "; ".join(sorted(set(map(str, setups))))
        raise InputError(f"These episodes are from different simulators ({recorded_on}). Replay them apart.")
    return replace(plan, adapter=choices.pop())


def _setup_of(source: Path | None) -> MujocoSetup:
    if source is None:
        # The episodes were not read from a file, so they are those that `run` returned in this process.
        return current_setup(None)
    # A table names no MuJoCo. Its physics is left alone, so that it replays exactly on the right release.
    return recorded_setup(source) or current_setup(["linear_textures"])
