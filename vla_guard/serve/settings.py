"""How a server treats its robots."""

from dataclasses import dataclass
from typing import Any

from vla_guard.core.actions import AXES
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import how_to_declare
from vla_guard.guard import Guard
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.supervisor import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Settings:
    """How a server treats its robots.

    Attributes:
        guard: Each robot gets a copy. With none, only a fault of the policy withholds an action.
        on_alarm: "log", "stop" or "handoff". It defaults to "stop" with a guard, and "log" without.
        space: What the actions mean. It defaults to the guard's. Handoff needs one, with `speeds`.
        episode_gap: Seconds of silence after which a robot's next request begins another episode. With
            None, silence means nothing.
        client_waits: Whether each client stands still from a request until its reply. One that asks ahead,
            as in real-time chunking, has moved on by the time that a hold arrives.
        end_when_finished: Whether an attempt's record ends at `Verdict.finished`.
        frames: Whether the camera's image at each request is recorded.
        operator_timeout: Seconds that an alarm waits for a person.
        hold_period: The least seconds between two replies that are not the policy's. A client that has
            no clock of its own would otherwise race, and multiply the person's speed.
    """

    guard: Guard | None = None
    on_alarm: str | None = None
    space: ActionSpace | None = None
    episode_gap: float | None = None
    client_waits: bool = False
    end_when_finished: bool = False
    frames: bool = False
    operator_timeout: float = DEFAULT_TIMEOUT
    hold_period: float = 0.05

    def __post_init__(self) -> None:
        if self.mode not in ("log", "stop", "handoff"):
            raise InputError(f'on_alarm is "log", "stop" or "handoff", not {self.on_alarm!r}.')
        if self.on_alarm == "stop" and self.guard is None:
            raise InputError("--on-alarm stop needs a --guard.")
        if self.episode_gap is not None:
            positive("--episode-gap", self.episode_gap)
        positive("--operator-timeout", self.operator_timeout)

    @property
    def mode(self) -> str:
        """`on_alarm`, with its default filled in."""
        return self.on_alarm or ("stop" if self.guard else "log")

    def for_run(self, served: str) -> dict[str, Any]:
        """What a run's folder remembers, so that episodes served otherwise are not added to it.

        Args:
            served: The checkpoint, or the other server's address.
        """
        is_default = self.mode == ("stop" if self.guard else "log")
        return {
            "served": served,
            "guarded": self.guard is not None,
            "on_alarm": None if is_default else self.mode,
        }

    def common_guard(self) -> Guard:
        """What each robot's guard is copied from, with the action space declared.

        Raises:
            InputError: If the spaces differ, or handoff would have to guess a hold or a speed.
        """
        guard = self.guard.copy(self.guard.on_alarm) if self.guard else Guard.for_faults()
        guard.declare_space(self.space)
        if self.mode != "handoff":
            return guard
        if guard.space is None:
            names = guard.scored_space(guard.dof or len(AXES)).names
            raise InputError(
                f"--on-alarm handoff must know what holds this arm still. {how_to_declare(names)}"
            )
        if guard.space.motion_axes and not guard.space.speeds:
            raise InputError(
                "--on-alarm handoff must know how fast a person may move this arm. Give --space a file with "
                "`speeds`: for each motion axis, its change in one step at full stick."
            )
        return guard
