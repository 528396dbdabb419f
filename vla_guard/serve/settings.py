"""How a server treats its robots."""

from dataclasses import dataclass
from typing import Any

from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.guard import Guard
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.supervisor import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Settings:
    """How a server treats its robots.

    Attributes:
        guard: Each robot gets a copy. With none, only a fault of the policy withholds an action.
        on_alarm: "log", "stop" or "handoff". It defaults to "stop" with a guard, and "log" without.
        space: What the steps' actions mean. It defaults to the guard's. Handoff needs one, with `speeds`.
        episode_gap: Seconds of silence after which a client that never resets may have begun again.
        idle: The same for a client that does reset. A robot silent for so long also leaves the page.
        operator_timeout: Seconds that an alarm waits for a person.
        hold_period: The least seconds between two replies that are not the policy's. A client that has
            no clock of its own would otherwise race, and multiply the person's speed.
    """

    guard: Guard | None = None
    on_alarm: str | None = None
    space: ActionSpace | None = None
    episode_gap: float = 30.0
    idle: float = 600.0
    operator_timeout: float = DEFAULT_TIMEOUT
    hold_period: float = 0.05

    def __post_init__(self) -> None:
        if self.mode not in ("log", "stop", "handoff"):
            raise InputError(f'on_alarm is "log", "stop" or "handoff", not {self.on_alarm!r}.')
        if self.on_alarm == "stop" and self.guard is None:
            raise InputError("--on-alarm stop needs a --guard.")
        positive("--episode-gap", self.episode_gap)
        positive("--idle", self.idle)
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
        own_speeds = guard.space.speeds if guard.space else None
        guard.declare_space(self.space)
        if guard.space and own_speeds and not guard.space.speeds:
            guard.space = guard.space.replace(speeds=own_speeds)
        if self.mode != "handoff":
            return guard
        if guard.space is None or guard.space.assumed:
            raise InputError(
                "--on-alarm handoff must know what holds this arm still. Give --space: libero, bridge, or a "
                "file (docs/action-spaces.md)."
            )
        if guard.space.motion_axes and not guard.space.speeds:
            raise InputError(
                "--on-alarm handoff must know how fast a person may move this arm. Give --space a file with "
                "`speeds`: for each motion axis, its move in one step at full stick (docs/action-spaces.md)."
            )
        return guard
