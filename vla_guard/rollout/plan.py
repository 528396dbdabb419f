"""How to play episodes. A plan is plain data, so it can be sent to another machine."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes.record import Episode, Scene
from vla_guard.guard import Guard
from vla_guard.handoff.notify import Notifier
from vla_guard.handoff.retry import retries_for
from vla_guard.sim.interface import SensorRequest
from vla_guard.supervisor.supervisor import DEFAULT_TIMEOUT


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
    """How to play episodes.

    Attributes:
        checkpoint: A Hub id, a folder or "demo". None replays each job's recording.
        device: Where the model runs.
        dtype: The model's precision.
        unnorm_key: Whose action statistics to use. It defaults to the suite's.
        guard: Each episode gets a copy.
        allow_other_model: Use a guard that was made for another model.
        on_alarm: "log", "stop", "retry" or "handoff".
        retries: The most retries in an episode: by default 4 with "retry", and none with "handoff", where
            the operator is needed only after the last. Their steps count towards `max_steps`.
        notify: It is told of each alarm that is not retried.
        run_on: The share of episodes, drawn at random, that run to their end whatever the guard says.
        operator: With handoff, "browser" or "scripted".
        operator_timeout: Seconds of silence from a needed operator that end an episode.
        max_steps: It defaults to the suite's limit.
        video: Keep an MP4 of each episode.
        frames: Record the policy's image at each step.
        features: Record the model's last hidden state at each step.
        assets: The folder of LIBERO's 3D assets.
        adapter: The settings of `sim.mujoco_adapter`. They default to those for the installed MuJoCo.
        workers: Simulator processes. Fitted to the machine unless given.
        batch_size: The most actions in one forward pass. Fitted to the machine unless given.
    """

    checkpoint: str | None = None
    device: str = "cpu"
    dtype: str | None = None
    unnorm_key: str | None = None
    guard: Guard | None = None
    allow_other_model: bool = False
    on_alarm: str = "log"
    retries: int | None = None
    notify: Notifier | None = None
    run_on: float = 0.0
    operator: str = "browser"
    operator_timeout: float = DEFAULT_TIMEOUT
    max_steps: int | None = None
    video: bool = False
    frames: bool = False
    features: bool = False
    assets: Path | None = None
    adapter: tuple[str, ...] | None = None
    workers: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        retries_for(self.on_alarm, self.retries)
        if self.on_alarm == "retry" and self.operator == "scripted":
            raise InputError("For an operator after the last retry, use --on-alarm handoff with --retries.")
        if self.operator not in ("browser", "scripted"):
            raise InputError(f'operator is "browser" or "scripted", not {self.operator!r}.')
        if not 0 <= self.run_on <= 1:
            raise InputError(f"The share of episodes that run on is from 0 to 1, not {self.run_on}.")

    def leaves_alone(self, job: Job) -> bool:
        """Whether `job` runs to its end whatever the guard says. A resumed run draws the same jobs."""
        return self.on_alarm == "log" or random.Random(str(job.name)).random() < self.run_on

    @property
    def most_retries(self) -> int:
        """How many times an episode may be retried, which may be 0."""
        return retries_for(self.on_alarm, self.retries)

    @property
    def live(self) -> bool:
        """Whether a person is watching, so that episodes run one at a time and no faster than real time."""
        return self.on_alarm == "handoff" and self.operator == "browser"

    @property
    def sensors(self) -> SensorRequest:
        return SensorRequest(
            image=bool(self.checkpoint or self.frames or self.notify),
            view=self.video or self.live,
            layout=self.on_alarm == "handoff" and not self.live,
        )
