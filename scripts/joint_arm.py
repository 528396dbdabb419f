"""A simulated arm of joint targets that picks and places, and can miss, drop, jam or freeze.

Its servos lag, sag and read noisily, and the object's place, its size and the policy's tempo vary. It has no
contact physics, and no figure from it says anything about a real policy.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vla_guard import ActionSpace
from vla_guard.core.actions import Array
from vla_guard.episodes import Dataset, Episode, Outcome

Fault = Literal["miss", "drop", "jam", "freeze"]

TASK = "put the block in the bin"
# Poses of the five joints, in degrees.
HOME = np.array([0.0, -80, 85, 50, 0])
PICK = np.array([-35.0, 15, 5, 70, 20])
PLACE = np.array([45.0, 5, -10, 60, -15])
LIFT = np.array([0.0, -25, -10, 10, 0])
# The jaw's opening, from 0 (shut) to 1.
OPEN, SHUT = 0.8, 0.0
# A fault shows once it has put a joint off by these degrees, or the jaw by this share of its travel.
JOINT_SHOWS, JAW_SHOWS = 5.0, 0.05


class Attempt(NamedTuple):
    """An episode, and the first step at which its fault shows. That is None for a success."""

    episode: Episode
    shows_at: int | None


@dataclass(frozen=True)
class JointArm:
    """The arm and its policy.

    Attributes:
        rate: Steps a second.
        unit: What one degree is in the actions' units.
        jaw: The jaw's commands for fully open and shut.
        rests_shut: Whether the jaw is shut while the arm is at home.
        regrasps: The share of attempts that close on nothing once, open again and then grasp.
    """

    rate: int = 30
    unit: float = 1.0
    jaw: tuple[float, float] = (100.0, 0.0)
    rests_shut: bool = True
    regrasps: float = 0.0

    @property
    def space(self) -> ActionSpace:
        names = ["pan", "lift", "elbow", "wrist", "twist", "jaw"]
        return ActionSpace(names, absolute=True, grippers={"jaw": self.jaw}, feedback="joints")

    def successes(self, count: int, seed: int, rest: float = 0.0) -> Dataset:
        """Successes that a person ended by a key, `rest` seconds later than usual."""
        episodes = [self.attempt(1000 * seed + index, rest=rest).episode for index in range(count)]
        return Dataset(episodes, self.space, control_rate=self.rate)

    def attempt(self, seed: int, fault: Fault | None = None, rest: float = 0.0) -> Attempt:
        """One episode, which ends 0.5 to 2 s, and `rest` seconds more, after the arm is home again."""
        rng = np.random.default_rng(seed)
        targets, grasp, release = self._plan(rng, rest)
        steps = np.arange(len(targets))
        obstacle = np.where((grasp <= steps) & (steps < release), rng.uniform(0.25, 0.4), 0.0)
        onset = int(rng.uniform(grasp + self.rate, release - self.rate / 2))
        if fault == "freeze":
            onset = int(rng.uniform(0, release))
            targets[onset:], obstacle[onset:] = targets[onset], obstacle[onset]
        targets += rng.normal(0, [0.15] * 5 + [0.003], targets.shape)
        measured = healthy = self._follow(targets, obstacle)
        if fault in ("miss", "drop"):
            measured = self._follow(targets, obstacle * (steps < (0 if fault == "miss" else onset)))
        if fault == "jam":
            onset, joint = int(rng.uniform(self.rate, release)), rng.integers(4)
            measured = healthy.copy()
            measured[onset:, joint] = healthy[onset, joint]
        shows = (np.abs(measured - healthy) > [JOINT_SHOWS] * 5 + [JAW_SHOWS]).any(axis=1)
        shows_at = None if fault is None else int(shows.argmax()) if shows.any() else onset
        measured = measured + rng.normal(0, [0.1] * 5 + [0.002], measured.shape)
        outcome = Outcome.FAILURE if fault else Outcome.SUCCESS
        signals = {"joints": self._in_units(measured)}
        return Attempt(
            Episode(seed, TASK, outcome, not fault, self._in_units(targets), signals=signals), shows_at
        )

    def _plan(self, rng: np.random.Generator, rest: float) -> tuple[Array, int, int]:
        """The targets, shape (steps, 6), and the steps at which the grasp begins and has ended."""
        start, end = HOME + rng.normal(0, 1.5, (2, 5))
        pick = PICK + rng.uniform(-1, 1, 5) * [20, 10, 12, 8, 25]
        place = PLACE + rng.uniform(-1, 1, 5) * [6, 4, 4, 4, 8]
        idle_jaw, tempo = SHUT if self.rests_shut else OPEN, rng.uniform(0.8, 1.25)
        rows = [np.append(start, idle_jaw)]

        def move(pose: Array, jaw: float, seconds: float) -> int:
            count = max(round(seconds * tempo * rng.uniform(0.85, 1.15) * self.rate), 1)
            shares = (1 - np.cos(np.pi * np.arange(1, count + 1) / count)) / 2
            rows.extend(rows[-1] + shares[:, None] * (np.append(pose, jaw) - rows[-1]))
            return len(rows)

        move(start, idle_jaw, rng.uniform(0.2, 1.0))
        move(pick + LIFT, OPEN, 2.0)
        grasp = move(pick, OPEN, 1.0)
        if rng.random() < self.regrasps:
            move(pick, SHUT, 0.5)
            move(pick, SHUT, 0.5)
            grasp = move(pick, OPEN, 0.6)
        move(pick, SHUT, 0.5)
        move(pick, SHUT, 0.3)
        move(pick + LIFT, SHUT, 0.8)
        move(place + LIFT, SHUT, 1.8)
        move(place, SHUT, 0.8)
        release = move(place, OPEN, 0.5)
        move(place + LIFT, OPEN, 0.6)
        move(end, idle_jaw, 1.8)
        rows += [rows[-1]] * round((rng.uniform(0.5, 2.0) + rest) * self.rate)
        return np.array(rows), grasp, release

    def _follow(self, targets: Array, obstacle: Array) -> Array:
        """Where the servos are before each action. The jaw cannot close past `obstacle`."""
        delay, share = max(round(0.06 * self.rate), 1), -np.expm1(-1 / (0.08 * self.rate))
        sag = np.zeros(targets.shape)
        sag[:, 1:3] = 1.5 * np.cos(np.radians(targets[:, 1:3]))
        measured = np.tile(targets[0] + sag[0], (len(targets), 1))
        for step in range(1, len(targets)):
            goal = targets[max(step - delay, 0)] + sag[step]
            measured[step] = measured[step - 1] + share * (goal - measured[step - 1])
            measured[step, -1] = max(measured[step, -1], obstacle[step], 0.015)
        return measured

    def _in_units(self, rows: Array) -> Array:
        opened, shut = self.jaw
        return np.column_stack([self.unit * rows[:, :5], shut + rows[:, 5] * (opened - shut)])
