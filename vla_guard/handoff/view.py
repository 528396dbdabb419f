"""What the operator's page shows of robots and attempts, and the JSON that its scripts get of them."""

import base64
import io
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from vla_guard.core.space import ActionSpace
from vla_guard.episodes.record import INTERFERED, Episode, Outcome
from vla_guard.handoff.speeds import is_pose
from vla_guard.handoff.switchboard import Picture, Switchboard
from vla_guard.supervisor.operator import Situation

# The keyboard and a gamepad each drive this many axes at a time.
AXES_AT_ONCE = 6
# After so many seconds with no step, a robot is shown as silent.
SILENT_AFTER = 3
JPEG_QUALITY = 75
LABELS = {True: "success", False: "failure", None: "not marked"}

Json = dict[str, Any]


class AttemptEntry(NamedTuple):
    """An attempt that has ended.

    Attributes:
        name: No other attempt has it.
        title: The robot's name, or the episode's number.
        task: The instruction.
        steps: How many actions were executed.
        result: How it ended, in words.
        success: Its label.
        picture: The camera's last image.
        is_unsaved: Whether it is meant for a folder that does not hold it so yet.
    """

    name: str
    title: str
    task: str
    steps: int
    result: str
    success: bool | None
    picture: Picture
    is_unsaved: bool = False


class RobotEntry(NamedTuple):
    """A robot whose switchboard has been shown a situation.

    Attributes:
        board: Its name, its episode and who has control.
        attempt: The name of this episode's attempt, once that has ended.
        is_idle: Whether it is between two episodes.
        is_recording: Whether its steps are being recorded, if that is known.
        trouble: What is wrong with its client or its policy server, if anything is.
        advice: What the person should do next.
        choices: The buttons that it has besides those that steer, each with whether it can be pressed now.
    """

    board: Switchboard
    attempt: str | None = None
    is_idle: bool = False
    is_recording: bool | None = None
    trouble: str | None = None
    advice: str | None = None
    choices: Mapping[str, bool] = MappingProxyType({})


class Overview(NamedTuple):
    """Everything that a page can show.

    Attributes:
        robots: By name.
        attempts: The recent ones, the newest first.
        is_served: Whether robots come and go by name, and a person marks their attempts.
        notice: What the person should know, whichever robot they look at.
        farewell: Why the page is about to go, if it is.
    """

    robots: dict[str, RobotEntry]
    attempts: list[AttemptEntry]
    is_served: bool = False
    notice: str | None = None
    farewell: str | None = None


class Fleet(Protocol):
    """The robots on a page. A command returns why it was not taken, or None if it was."""

    def overview(self) -> Overview:
        """How things stand now."""

    def heed(self, robot: str) -> None:
        """This robot's switchboard may have a new request."""

    async def choose(self, robot: str, choice: str) -> str | None:
        """Do one of the robot's `choices`."""

    async def mark(self, attempt: str, success: bool | None) -> str | None:
        """Label an attempt or, with None, take its label off."""


def attempt_entry(name: str, title: str, episode: Episode, picture: Picture) -> AttemptEntry:
    """An attempt in the words of its record, such as "failure" or "stopped, success (aborted)"."""
    result = LABELS[episode.success]
    if episode.outcome in (*INTERFERED, Outcome.CRASHED):
        result = f"{episode.outcome.value}, {result}"
    if episode.ending:
        result += f" ({episode.ending})"
    return AttemptEntry(name, title, episode.task, len(episode), result, episode.success, picture)


def attempt_json(attempt: AttemptEntry) -> Json:
    return {field: value for field, value in attempt._asdict().items() if field != "picture"}


def summary_json(robot: RobotEntry, situation: Situation, page: object) -> Json:
    """What `page` shows of every robot. Times are whole seconds, so that this seldom changes."""
    board = robot.board
    owner, seconds_left, quiet = board.owner, board.seconds_left, board.quiet
    return {
        "name": board.name,
        "control": situation.control.value,
        "owner": None if owner is None else "you" if owner == page else "other",
        "alarm": situation.verdict.alarm,
        "reason": situation.verdict.reason,
        "finished": situation.verdict.finished,
        "ending": situation.ending,
        "needs_help": board.needs_help,
        "attended": board.attended,
        "is_over": board.is_over,
        "seconds_left": None if seconds_left is None else math.ceil(seconds_left),
        "silent_for": int(quiet) if quiet >= SILENT_AFTER else None,
        "attempt": robot.attempt,
        "is_idle": robot.is_idle,
        "trouble": robot.trouble,
    }


def details_json(robot: RobotEntry, situation: Situation) -> Json:
    """What else the page shows of the one robot that it has open, but for the picture."""
    board, verdict = robot.board, situation.verdict
    return {
        "open": {
            "name": board.name,
            "task": situation.task,
            "episode": board.number,
            "total": board.total,
            "pauses": situation.pauses,
            "can_steer": board.can_steer,
            "is_recording": robot.is_recording,
            "advice": robot.advice,
            "choices": dict(robot.choices),
            "closed": board.closed(),
            "axes": situation.space.names,
            "is_pose": is_pose(situation.space),
            "groups": _axis_groups(situation.space),
            "speeds": board.speeds().tolist(),
        },
        "step": {
            "step": situation.step,
            "policy_steps": board.policy_steps,
            "score": _rounded(verdict.score),
            "threshold": _rounded(verdict.threshold),
            "entropy": None if verdict.entropy is None else [_rounded(nats) for nats in verdict.entropy],
        },
        "scores": [_rounded(score) for score in board.scores()],
    }


def encode_picture(picture: Picture, longest_side: int) -> str | None:
    """As a JPEG in base64, or None for anything that is no image. That must never stop a robot."""
    encoded = io.BytesIO()
    try:
        image = Image.fromarray(np.asarray(picture() if callable(picture) else picture)).convert("RGB")
        image.thumbnail((longest_side, longest_side))
        image.save(encoded, "JPEG", quality=JPEG_QUALITY)
    except Exception:
        return None
    return base64.b64encode(encoded.getvalue()).decode()


def _rounded(value: float) -> float | None:
    """To three figures, or None for the infinities and NaNs that JSON lacks."""
    return float(f"{value:.3g}") if math.isfinite(value) else None


def _axis_groups(space: ActionSpace) -> list[Json]:
    """The motion axes in sets that one hand can drive, each with the gripper of its arm.

    A gripper ends an arm. `first` is the place of a set's first axis among the motion axes.
    """
    groups: list[Json] = []
    for place, axis in enumerate(space.motion_axes):
        after_gripper = axis - 1 in space.gripper_axes and not is_pose(space)
        if not groups or after_gripper or len(groups[-1]["axes"]) == AXES_AT_ONCE:
            later = [gripper for gripper in space.gripper_axes if gripper > axis]
            grippers = later or space.gripper_axes[-1:]
            gripper_name = space.names[grippers[0]] if grippers else None
            groups.append({"first": place, "axes": [], "gripper": gripper_name})
        groups[-1]["axes"].append(space.names[axis])
    return groups or [{"first": 0, "axes": [], "gripper": space.names[0]}]
