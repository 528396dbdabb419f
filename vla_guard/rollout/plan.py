"""How to play episodes. A plan is plain data, so it can be sent to another machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes.record import Episode, Scene
from vla_guard.guard import Guard
from vla_guard.handoff.control import DEFAULT_TIMEOUT
from vla_guard.sim.interface import SensorRequest


class Job(NamedTuple):
    """An episode to play. With `recorded`, its actions stand in for the policy."""

    name: str | int
    scene: Scene
    recorded: Episode | None = None


class Result(NamedTuple):
    episode: Episode
    model: ModelIdentity | None = None
    video: bytes | None = None


@dataclass(frozen=True)
class Plan:
    """No `checkpoint` means replay. `workers` and `batch_size` are fitted to the machine unless given."""

    checkpoint: str | None = None
    device: str = "cpu"
    dtype: str | None = None
    unnorm_key: str | None = None
    guard: Guard | None = None
    allow_other_model: bool = False
    on_alarm: str = "log"
    operator: str = "browser"
    operator_timeout: float = DEFAULT_TIMEOUT
    max_steps: int | None = None
    video: bool = False
    frames: bool = False
    assets: Path | None = None
    workers: int | None = None
    batch_size: int | None = None

    @property
    def live(self) -> bool:
        """Whether a person is watching, so that episodes run one at a time and no faster than real time."""
        return self.on_alarm == "handoff" and self.operator == "browser"

    @property
    def sensors(self) -> SensorRequest:
        return SensorRequest(
            image=bool(self.checkpoint) or self.frames,
            view=self.video or self.live,
            layout=self.on_alarm == "handoff" and not self.live,
        )
