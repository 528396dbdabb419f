"""What is known of the arm, and so what holds it still.

A hold is where the arm is now, or there is none. Deltas hold at zero. Targets hold at the position
measured when the pause began, which then stays fixed so that the arm does not sag. A gripper keeps the
command that it is known to be under, since a jaw held at its measured width would let go.
"""

from collections.abc import Mapping

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.refutation import refute_deltas
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Signals, is_usable
from vla_guard.supervisor.operator import Command

# A held arm may sag by this many of an operator's steps at full stick. Further off, its client moved it.
SAG_STEPS = 3
# After a hand-back, the policy's first target may be this many of its largest steps from the arm.
HAND_BACK_STEPS = 5
# On the standard scale, where open to closed is 2: a tenth of a jaw's travel.
JAW_TOLERANCE = 0.2
# On the same scale: more than a jaw's sensor is out by from one reading to the next.
JAW_NOISE = 0.05
# How many of the policy's first actions are kept, to check a space of deltas against.
HISTORY = 200


class NoHold(Exception):
    """Nothing is known to hold the arm still. The message says why, and becomes the episode's ending."""


class ArmState:
    """One arm, between a measurement and the action that answers it.

    Args:
        space: What the actions mean.
        remote: Whether the arm's own loop is out of sight, as a server's client is. Such a loop may move
            the arm between two requests, so its last command never stands in for a measurement.

    Attributes:
        command: The action that the arm is under, shape (dof,), or None if that is not known.
        measured: The signals of this step.
        fastest: The policy's largest step so far on each motion axis, shape (motion axes,).
    """

    command: Array | None

    def __init__(self, space: ActionSpace, remote: bool) -> None:
        self.space = space
        self.fastest: Array | None = None
        self._remote = remote
        self._widest: Array | None = None
        self.reset(None)

    def reset(self, command: Array | None) -> None:
        """Start an episode, with the command that the arm is under if that is known."""
        self.command = command
        self.measured: Signals = {}
        self._measured_before: Signals = {}
        self._has_feedback = False
        self._policy_actions: list[Array] = []
        self._policy_was_last = self._is_anchored = False
        self._relative_wishes: dict[str, object] = {}
        # How far each relative gripper has been told to close since the episode began. All the way is 1.
        self._relative_totals = dict.fromkeys(self.space.relative_grippers, 0.0)

    def measure(self, signals: Signals) -> None:
        """Take this step's signals."""
        space = self.space
        may_be_feedback = len(signals.get("joints", ())) in (space.dof, len(space.motion_axes))
        if space.target_axes and space.feedback is None and may_be_feedback and not self._remote:
            raise InputError(
                "The action space does not say whether `joints` measures its targets, so a pause would push "
                f'a jammed arm on. If it does, declare feedback="joints" and give it all {space.dof} axes, '
                "grippers too. If not, give that signal another name."
            )
        if space.target_axes and space.feedback in signals and len(signals[space.feedback]) != space.dof:
            size = len(signals[space.feedback])
            raise InputError(f"The feedback {space.feedback} must have shape ({space.dof},), not ({size},).")
        self.measured = signals
        self._has_feedback |= space.feedback in signals
        width = signals.get("gripper_width")
        if self._remote and width is not None and len(width) == len(space.grippers):
            self._widest = width if self._widest is None else np.fmax(self._widest, width)

    def sent(self, actions: Array, by_policy: bool) -> None:
        """Note the actions, shape (count, dof), that answered this step's measurement."""
        if by_policy:
            self._note_speed(actions)
            self._policy_actions += list(actions[: HISTORY - len(self._policy_actions)])
            self._relative_wishes = {}
        for name in self.space.relative_grippers:
            changes = actions[:, self.space.names.index(name)]
            self._relative_totals[name] += self.space.standard_grip(name, changes).sum()
        self.command = actions[-1]
        self._measured_before = self.measured
        self._policy_was_last = by_policy
        self._is_anchored = not by_policy

    def closed(self) -> dict[str, bool]:
        """For each gripper, whether it has been told to close."""
        space = self.space
        told = dict.fromkeys(space.grippers, False) if self.command is None else space.closed(self.command)
        return told | {name: bool(total > 0.5) for name, total in self._relative_totals.items()}

    def pause(self) -> None:
        """A pause begins, so the next hold is taken from where the arm is then."""
        self._is_anchored = False

    def doubt(self) -> None:
        """The client may have homed the arm. Its grip is then known only where it is measured."""
        self._is_anchored = False
        if self._jaws(self._measured_before) is None:
            self.command = None

    def hold(self, steering: bool) -> Array:
        """The action that changes nothing, shape (dof,).

        Args:
            steering: Whether an operator has the arm, which may not have obeyed their last command yet.

        Raises:
            NoHold: If no such action is known.
        """
        space = self.space
        if self.command is None and space.latching_axes:
            raise NoHold("no hold, as the command that the arm is under is not known")
        hold = space.hold(np.zeros(space.dof) if self.command is None else self.command)
        if space.target_axes:
            hold[space.target_axes] = self._held_targets(hold)[space.target_axes]
        if self._remote:
            self._check_jaws(hold, steering and self._is_anchored)
        return hold

    def check_deltas(self) -> None:
        """Raise `NoHold` if the policy's actions are targets after all, which zeros would move."""
        if self._policy_actions and refute_deltas(self.space, np.array(self._policy_actions)):
            raise NoHold("no hold, as the actions look like targets and are declared as deltas")

    def steer(self, hold: Array, command: Command) -> Array:
        """The action that follows `hold` under an operator's command, shape (dof,)."""
        grip = command.grip
        if grip is not None and self.space.relative_grippers:
            # An operator may repeat a wish at every step, and a relative gripper would add them all up.
            wishes = grip if isinstance(grip, Mapping) else dict.fromkeys(self.space.grippers, grip)
            grip = {name: wish for name, wish in wishes.items() if self._relative_wishes.get(name) != wish}
            self._relative_wishes |= {
                name: wish
                for name, wish in grip.items()
                if name in self.space.relative_grippers and isinstance(wish, str)
            }
        action = self.space.steer(hold, command.motion, grip)
        if command.action is not None:
            action = np.array(command.action, dtype=np.float64)
            if action.shape != hold.shape:
                raise InputError(f"An operator's action must have shape {hold.shape}, not {action.shape}.")
        return action if is_usable(action.tolist()) else hold

    def jump(self, action: list[float]) -> str | None:
        """How the policy's first action after steering would throw the arm, if it would."""
        space = self.space
        if not space.target_axes or self.command is None or len(action) != space.dof:
            return None
        is_target = np.isin(space.motion_axes, space.target_axes)
        largest_step = 0.0 if self.fastest is None else self.fastest[is_target].max()
        reach = HAND_BACK_STEPS * np.maximum(largest_step, space.speeds or 0.0) * np.ones(len(is_target))
        position = self._feedback(self.measured)
        position = self.command if position is None else position
        for axis, limit in zip(space.target_axes, reach[is_target]):
            if abs(action[axis] - position[axis]) > limit:
                return (
                    f"after the hand-back the policy's target for {space.names[axis]} is {action[axis]:g}, "
                    f"and the arm is at {position[axis]:g}; clear any queued actions when it is steered"
                )
        return None

    def _held_targets(self, last: Array) -> Array:
        position = self._feedback(self.measured)
        if position is None:
            if self._remote or (self._has_feedback and not self._is_anchored):
                raise NoHold("no hold, as the arm's position is not measured")
            return last
        if not self._is_anchored:
            return position
        if self._remote and self._was_moved(position, last):
            raise NoHold("no hold, as the arm's own client has moved it")
        return last

    def _was_moved(self, position: Array, target: Array) -> bool:
        """Whether the arm is anywhere but on its way from where it was to `target`."""
        before = self._feedback(self._measured_before)
        before = target if before is None else before
        sag = np.zeros(self.space.dof)
        sag[self.space.motion_axes] = SAG_STEPS * np.array(self.space.speeds or 0.0)
        outside = (position < np.minimum(before, target) - sag) | (
            position > np.maximum(before, target) + sag
        )
        return bool(outside[self.space.target_axes].any())

    def _check_jaws(self, hold: Array, steering: bool) -> None:
        """Refuse to repeat a grip that the measurements show the jaw is no longer under."""
        jaws, jaws_before = self._jaws(self.measured), self._jaws(self._measured_before)
        if jaws is None:
            return
        space = self.space
        for index, (axis, name) in enumerate(zip(space.gripper_axes, space.grippers)):
            command, jaw = space.standard_grip(name, hold[axis]), jaws[index]
            before = jaw if jaws_before is None else jaws_before[index]
            has_arrived = abs(jaw - command) <= JAW_TOLERANCE
            is_on_its_way = (
                min(before, command) < jaw < max(before, command) and abs(jaw - before) > JAW_NOISE
            )
            # A jaw at an end of its travel is on no object, though it may be about to obey an operator.
            may_be_blocked = abs(jaw) < 1 - JAW_TOLERANCE or steering
            is_blocked = abs(jaw - before) <= JAW_TOLERANCE and may_be_blocked
            if axis in space.latching_axes and not (has_arrived or is_on_its_way or is_blocked):
                raise NoHold(f"no hold, as {name} is not where its last command put it")

    def _feedback(self, signals: Signals) -> Array | None:
        """The measured position of every axis, shape (dof,), if there is a usable one."""
        position = signals.get(self.space.feedback or "")
        if position is None or len(position) != self.space.dof or not is_usable(position.tolist()):
            return None
        return position

    def _jaws(self, signals: Signals) -> Array | None:
        """Each jaw as measured, from -1 (open) to +1 (closed), shape (grippers,)."""
        space, position = self.space, self._feedback(signals)
        if position is not None:
            jaws = zip(space.grippers.values(), position[space.gripper_axes])
            return np.array([gripper.standardise(jaw) for gripper, jaw in jaws])
        width = signals.get("gripper_width")
        if width is None or self._widest is None or not (self._widest > 0).all():
            return None
        return 1 - 2 * width / self._widest

    def _note_speed(self, actions: Array) -> None:
        space = self.space
        # The jump from where an operator left the arm says nothing of the policy's speed.
        before = self.command if self._policy_was_last and self.command is not None else actions[0]
        steps = actions.copy()
        steps[:, space.target_axes] -= np.vstack([before, actions[:-1]])[:, space.target_axes]
        sizes = np.abs(steps[:, space.motion_axes]).max(axis=0)
        self.fastest = sizes if self.fastest is None else np.maximum(self.fastest, sizes)
