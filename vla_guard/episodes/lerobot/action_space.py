"""What a data set's actions mean, where its names and numbers show it, and else the question to ask."""

import re
from typing import Literal, NamedTuple

import numpy as np
import yaml

from vla_guard.core.actions import Array
from vla_guard.core.space import ActionSpace
from vla_guard.episodes.lerobot.axes import Axes, is_placeholder, words
from vla_guard.episodes.lerobot.metadata import SPACE_FILE
from vla_guard.episodes.lerobot.state import StateLayout

# A target is where an axis should go. A move is how far or how fast, so that zero holds it still.
Kind = Literal["target", "move"]

_GRIPPER_WORDS = {"gripper", "grip", "jaw", "claw", "grasp"}
_SPEED_WORDS = {"vel", "velocity", "linear", "angular", "twist", "vx", "vy", "vz"}
_MOVE_WORDS = {"delta", "dx", "dy", "dz", "drx", "dry", "drz", "droll", "dpitch", "dyaw", *_SPEED_WORDS}
_FORCE_WORDS = {"torque", "effort", "force"}
_HAND_WORDS = {"cartesian", "ee", "eef", "end", "tcp"}
# A target's correlation with the measured axis, and a move's with that axis's next change.
FOLLOWS_TARGET, FOLLOWS_MOVE = 0.85, 0.5
PULL_MARGIN = 0.05
# A gripper's command and its width, which lags and is stopped by what it holds.
FOLLOWS_GRIP = 0.4
MIN_STEPS = 10
# An action of so few axes, such as PushT's, is a point and has no gripper.
POINT_AXES = 3


class KnownGripper(NamedTuple):
    """A robot whose driver fixes its gripper's units, as long as its actions are of the usual kind."""

    robot: str
    absolute: bool
    open: float
    closed: float


KNOWN_GRIPPERS = (
    KnownGripper(
        r"(?<![a-z])so[-_]?(arm)?(10[01]|follower)|koch|omx|lekiwi", absolute=True, open=100, closed=0
    ),
    KnownGripper(r"aloha|(?<![a-z])yam", absolute=True, open=1, closed=0),
    KnownGripper(r"widowx", absolute=False, open=1, closed=0),
)


class Finding(NamedTuple):
    """The likeliest space, and what is left open. With no `doubts`, the data set settles it."""

    space: ActionSpace
    doubts: list[str]


def find_space(actions: Axes, states: Axes | None, robot: str | None) -> Finding:
    """Work out the action space from the axes' names, the robot's type, and how the state follows."""
    doubts = []
    if _holds_two_forms(actions.names):
        doubts.append("The actions are saved in several forms. Name only the axes that were sent to the arm.")
        actions = actions.select([n for n in actions.names if not words(n) & (_HAND_WORDS | _MOVE_WORDS)])

    grippers = [name for name in actions.names if words(name) & _GRIPPER_WORDS]
    if not grippers and all(map(is_placeholder, actions.names)) and len(actions.names) > POINT_AXES:
        grippers = actions.names[-1:]
    motion = [name for name in actions.names if name not in grippers]
    absolute, doubt = _is_absolute(actions.select(motion), actions.names, states)
    doubts += [doubt] if doubt else []
    moves = [name for name in motion if absolute and _kind_by_name(name) == "move"]

    usual = [known for known in KNOWN_GRIPPERS if known.absolute == absolute]
    known = next((known for known in usual if re.search(known.robot, (robot or "").lower())), None)
    ends = {}
    for name in grippers:
        ends[name], doubt = _gripper_ends(actions.select([name]), states, known, len(grippers) == 1)
        doubts += [doubt] if doubt else []
    return Finding(ActionSpace(actions.names, absolute=absolute, moves=moves, grippers=ends), doubts)


def ask_for_space(finding: Finding, actions: Axes) -> str:
    """The question, with each axis's range and a file that needs only checking."""
    lines = ["It does not say enough about what its actions mean."]
    lines += [f"- {doubt}" for doubt in finding.doubts]
    lines.append("Its axes run:")
    for axis, name in enumerate(actions.names):
        values = actions.values(axis)
        lines.append(f"  {name!r}: {values.min():.4g} to {values.max():.4g}")
    lines += [
        f"Check this guess, and save it as {SPACE_FILE} in the data set, or pass it as --space FILE:",
        "",
        "# absolute: true for targets, false for moves. grippers: NAME: [open, closed].",
        "# Where targets and speeds are mixed, it is true, and `moves` lists the speeds.",
        space_as_yaml(finding.space),
    ]
    return "\n".join(lines)


def space_as_yaml(space: ActionSpace) -> str:
    return yaml.safe_dump(space.as_dict(), default_flow_style=None, sort_keys=False, width=100)


def _holds_two_forms(names: list[str]) -> bool:
    """Whether joint targets stand beside the same motion as hand poses or speeds, as in DROID."""
    joints = [words(name) for name in names if "joint" in words(name)]
    has_targets = any(not name & (_HAND_WORDS | _MOVE_WORDS) for name in joints)
    has_speeds = any(name & _MOVE_WORDS for name in joints)
    has_poses = any(words(name) & _HAND_WORDS and words(name) & {"position", "pose"} for name in names)
    return has_targets and (has_speeds or has_poses)


def _is_absolute(motion: Axes, all_names: list[str], states: Axes | None) -> tuple[bool, str | None]:
    """Whether the motion axes are targets, and any doubt about that."""
    found: dict[Kind, list[str]] = {"target": [], "move": []}
    moving = [name for axis, name in enumerate(motion.names) if np.ptp(motion.values(axis)) > 0]
    unmeasured = []
    for name in motion.names:
        measured = _measured_axis(name, all_names, states)
        kind = _kind_by_name(name)
        # A speed that the state reports too is followed just as a target is, so its name decides.
        if measured and not words(name) & _SPEED_WORDS:
            shown = _kind_by_state(motion.select([name]), measured)
            if kind and shown and kind != shown:
                return (
                    shown == "target",
                    f"{name!r} is named as a {kind}, and the arm follows it as a {shown}.",
                )
            kind = kind or shown
        if kind:
            found[kind].append(name)
        elif measured is None and name in moving:
            unmeasured.append(name)

    targets, moves = found["target"], found["move"]
    if any(words(name) & _FORCE_WORDS for name in motion.names):
        return True, "Some axes are forces, which are neither targets nor moves."
    if targets and moves:
        # As on LeKiwi, whose arm takes targets and whose wheels take speeds.
        all_named = len(targets) + len(moves) == len(motion.names) and all(map(_kind_by_name, moves))
        return True, None if all_named else f"{targets} seem to be targets, and {moves} moves or speeds."
    # An idle joint shows nothing, nor does a rotation in another form than the state's.
    if targets and 2 * len(targets) >= len(moving) and not unmeasured:
        return True, None
    if moves and 3 * len(moves) >= len(moving):
        return False, None
    doubt = "Neither the names nor the state show whether all axes are targets or moves."
    return bool(targets), doubt


def _kind_by_name(name: str) -> Kind | None:
    if words(name) & _MOVE_WORDS:
        return "move"
    # LeRobot's own drivers call a motor's goal position `MOTOR.pos`.
    return "target" if name.endswith(".pos") else None


def _measured_axis(name: str, action_names: list[str], states: Axes | None) -> Axes | None:
    """The axis of the state that an action's axis drives: its namesake, or the one in its place."""
    if states is None:
        return None
    if name in states.names:
        return states.select([name])
    axis = action_names.index(name)
    return states.select([states.names[axis]]) if axis < len(states.names) else None


def _kind_by_state(commanded: Axes, measured: Axes) -> Kind | None:
    commands, positions = commanded.values(0), measured.values(0)
    changes = np.concatenate([np.diff(rows[:, 0], append=rows[-1, 0]) for rows in measured.episodes])
    as_target, as_move = _correlation(commands, positions), _correlation(commands, changes)
    if as_target > FOLLOWS_TARGET and as_target > as_move:
        return "target"
    # A jittery target foretells the next change too, but less well than its distance from the axis does.
    as_pull = _correlation(commands - positions, changes)
    goes_both_ways = commands.min() <= 0 <= commands.max()
    is_move = goes_both_ways and as_move > max(FOLLOWS_MOVE, 2 * abs(as_target), as_pull - PULL_MARGIN)
    return "move" if is_move else None


def _gripper_ends(
    gripper: Axes, states: Axes | None, known: KnownGripper | None, alone: bool
) -> tuple[tuple[float, float], str | None]:
    """A gripper's commands for (open, closed), and any doubt about them."""
    (name,), commands = gripper.names, gripper.values(0)
    low, high = _usual_range(commands)
    if alone and states and (low, high) in ((-1, 1), (0, 1)):
        rows = np.concatenate(states.episodes)
        width = StateLayout.find(states.names, rows).signals(rows).get("gripper_width")
        opens = 0.0 if width is None else _correlation(commands, width[:, 0])
        if abs(opens) > FOLLOWS_GRIP:
            return ((high, low) if opens > 0 else (low, high)), None

    is_a_position = not words(name) & _MOVE_WORDS and not is_placeholder(name)
    if known and is_a_position and _in_units(commands, known):
        return (known.open, known.closed), None

    # Most episodes begin with an open hand, but not all, so this is only a guess.
    begins_high = np.mean([rows[0, 0] for rows in gripper.episodes]) > (low + high) / 2
    doubt = f"Nothing shows which commands open and close {name!r}."
    if is_placeholder(name):
        doubt = f"The axes have no names. Is the last, {name!r}, the only gripper, and which end is open?"
    return ((high, low) if begins_high else (low, high)), doubt


def _in_units(commands: Array, known: KnownGripper) -> bool:
    """Whether the commands stay near the known range, and are not a simulated copy's radians."""
    overshoot = 0.3 * known.open
    in_radians = known.open > np.pi and np.ptp(commands) > 0 and np.abs(commands).max() < np.pi
    return bool(-overshoot <= commands.min() and commands.max() <= known.open + overshoot and not in_radians)


def _usual_range(commands: Array) -> tuple[float, float]:
    """-1 to 1 or 0 to 1, if the commands reach both ends, and else their own range."""
    low, high = float(commands.min()), float(commands.max())
    for usual in ((-1.0, 1.0), (0.0, 1.0)):
        if np.allclose((low, high), usual, atol=0.1):
            return usual
    low, high = round(low, 4), round(high, 4)
    return low, high if high > low else low + 1


def _correlation(first: Array, second: Array) -> float:
    """Pearson's, and 0 where there is too little to tell."""
    if len(first) < MIN_STEPS or not (np.ptp(first) > 0 and np.ptp(second) > 0):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])
