"""How a server treats its robots."""

from dataclasses import dataclass
from typing import Any

from vla_guard.core.actions import AXES
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import how_to_declare
from vla_guard.guard import Guard
from vla_guard.handoff.notify import Notifier
from vla_guard.handoff.retry import Retry, retries_for
from vla_guard.handoff.retry_trail import check_space
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor import Operator
from vla_guard.supervisor.supervisor import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Settings:
    """How a server treats its robots.

    Attributes:
        guard: Each robot gets a copy. With none, only a fault of the policy withholds an action.
        on_alarm: "log", "stop", "retry" or "handoff". It defaults to "stop" with a guard, and "log" without.
        retries: The most retries in an episode: by default 4 with "retry", and none with "handoff".
        retry_margin: As `margin` is for `Retry`.
        empty_width: As for `Retry`.
        notify: It is told of each alarm that is not retried.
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
    retries: int | None = None
    retry_margin: float | None = None
    empty_width: float | None = None
    notify: Notifier | None = None
    episode_gap: float | None = None
    client_waits: bool = False
    end_when_finished: bool = False
    frames: bool = False
    operator_timeout: float = DEFAULT_TIMEOUT
    hold_period: float = 0.05

    def __post_init__(self) -> None:
        is_retried = self.new_retry(None) is not None
        if self.guard is None and (is_retried or self.on_alarm == "stop"):
            raise InputError(f"{'Retrying' if is_retried else '--on-alarm stop'} needs a --guard.")
        if not is_retried and (self.retry_margin, self.empty_width) != (None, None):
            raise InputError("--retry-margin and --empty-width need --on-alarm retry, or --retries.")
        if self.episode_gap is not None:
            positive("--episode-gap", self.episode_gap)
        positive("--operator-timeout", self.operator_timeout)

    @property
    def mode(self) -> str:
        """`on_alarm`, with its default filled in."""
        return self.on_alarm or ("stop" if self.guard else "log")

    @property
    def holds_arms(self) -> bool:
        """Whether an alarm holds the arm for a retry or a person, which also lets a person take it."""
        return self.mode in ("retry", "handoff")

    def new_retry(self, page: Operator | None) -> Retry | None:
        """The retries of one robot, which its `page` can pause. None if alarms are not retried."""
        retries = retries_for(self.mode, self.retries)
        if not retries:
            return None
        wait = self.mode == "handoff"
        return Retry(retries, then=page, wait=wait, margin=self.retry_margin, empty_width=self.empty_width)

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
            "retries": retries_for(self.mode, self.retries) or None,
        }

    def common_guard(self) -> Guard:
        """What each robot's guard is copied from, with the action space declared.

        Raises:
            InputError: If the spaces differ, or handoff would have to guess a hold or a speed.
        """
        guard = self.guard.copy(self.guard.on_alarm) if self.guard else Guard.for_faults()
        guard.declare_space(self.space)
        if not self.holds_arms:
            return guard
        if guard.space is None:
            names = guard.scored_space(guard.dof or len(AXES)).names
            raise InputError(
                f"--on-alarm {self.mode} must know what holds this arm still. {how_to_declare(names)}"
            )
        if retries_for(self.mode, self.retries):
            check_space(guard.space)
        if guard.space.motion_axes and not guard.space.speeds:
            raise InputError(
                f"--on-alarm {self.mode} must know how fast a person may move this arm. Give --space a file "
                "with `speeds`: for each motion axis, its change in one step at full stick."
            )
        return guard
