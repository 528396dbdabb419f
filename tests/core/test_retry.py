"""Retry, on simulated arms of deltas and of joint targets that lag behind their commands."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vla_guard import Guard
from vla_guard.core.errors import InputError
from vla_guard.core.presets import LIBERO, SO101
from vla_guard.core.step import Chunk, read_step
from vla_guard.episodes import Outcome
from vla_guard.handoff import Command, Control, Handoff, Request, Retry
from vla_guard.handoff.retry_path import HAND_MARGIN, TARGET_MARGIN
from vla_guard.scoring import TimerScorer

ALARM_AFTER = 40


class Hand:
    """An arm of deltas. `frame` turns a command into the direction in which `position` changes."""

    space, opened, closed, empty_width = LIBERO, -1.0, 1.0, 0.002

    def __init__(self, gain=0.012, frame=None, item=0.0):
        self.gain, self.frame, self.item = gain, np.eye(3) if frame is None else frame, item
        self.position, self.velocity, self.width = np.array([0.1, 0.0, 1.0]), np.zeros(3), 0.08

    def signals(self):
        return {"position": self.position, "gripper_width": self.width}

    def action(self, heading, grip):
        return [*(0.5 * heading[:3]), 0, 0, 0, grip]

    def execute(self, action):
        self.velocity += 0.5 * (self.gain * self.frame @ action[:3] - self.velocity)
        self.position = self.position + self.velocity
        self.width = np.clip(self.width - 0.01 * action[-1], 0.08 * self.item, 0.08)


class Joints:
    """An arm of joint targets. `item` is how far from shut its jaw is stopped, as a share of its travel."""

    space, opened, closed, empty_width = SO101, 100.0, 0.0, 3.0

    def __init__(self, item=0.0):
        self.item, self.position, self.width = item, np.array([10.0, -80, 60, 30, 0]), 100.0
        self.target = self.position

    def signals(self):
        return {"joints": [*self.position, self.width]}

    def action(self, heading, grip):
        self.target = self.target + 2 * heading
        return [*self.target, grip]

    def execute(self, action):
        self.target = action[:5]
        self.position = self.position + 0.6 * (self.target - self.position)
        self.width = max(100 * self.item, self.width + np.clip(action[-1] - self.width, -12, 12))


class Rig:
    """A policy that wanders along a smooth curve until a timer alarms, and the record of what the arm did."""

    def __init__(self, arm, *, seed=0, chunk=1, closed_during=(), person=False, notify=None, **options):
        self.arm, self.chunk, self.closed_during, self.person_says = arm, chunk, closed_during, None
        self.retry = Retry(then=self if person else None, **options)
        self.handoff = Handoff(Guard(TimerScorer(), ALARM_AFTER, space=arm.space), self.retry, notify=notify)
        self.phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 5)
        self.shown = []
        self.reset()

    def reset(self):
        self.handoff.reset("stack the cups")
        self.clock, self.controls, self.actions, self.positions = 0, [], [], [self.arm.position]

    def poll(self, situation):
        self.show(situation)
        return self.person_says

    def show(self, situation):
        self.shown.append(situation.control)

    def propose(self):
        self.clock += 1
        grip = self.arm.closed if self.clock in self.closed_during else self.arm.opened
        return read_step(self.arm.action(np.sin(self.phases + self.clock / 15), grip))

    def step(self, **signals):
        has_control = self.handoff.poll(**self.arm.signals() | signals) is Control.AUTONOMOUS
        if self.controls[-1:] == [Control.RETRYING] and has_control:
            self.clock = 0
        # As a server does while it waits for the policy.
        self.handoff.consult()
        chunk = Chunk([self.propose() for _ in range(self.chunk)]) if has_control else None
        actions = self.handoff.decide(chunk, self.chunk)
        for action in () if actions is None else actions:
            self.arm.execute(action)
            self.controls.append(self.handoff.control)
            self.actions.append(action)
            self.positions.append(self.arm.position)
        return self.handoff.control

    def until(self, *controls):
        for _ in range(3000):
            if self.step() in (*controls, Control.ABORTED):
                return self
        raise AssertionError(f"never {controls}")

    def through_one_retry(self):
        return self.until(Control.RETRYING).until(Control.AUTONOMOUS)

    def under(self, control):
        """The actions executed under `control`, and the positions after them."""
        steps = np.array([one is control for one in self.controls])
        return np.array(self.actions)[steps], np.array(self.positions[1:])[steps]


ARMS = pytest.mark.parametrize("kind", [Hand, Joints])


@ARMS
@given(
    seed=st.integers(0, 1000),
    chunk=st.sampled_from([1, 1, 4, 8]),
    closes_at=st.integers(2, 60),
    closed_for=st.sampled_from([2, 100]),
    item=st.sampled_from([0, 0.1, 0.5]),
    knows_empty=st.booleans(),
)
def test_a_retry_stays_on_the_path_is_no_faster_than_the_policy_and_drops_nothing(
    kind, seed, chunk, closes_at, closed_for, item, knows_empty
):
    arm, closed_during = kind(item=item), range(closes_at, closes_at + closed_for)
    empty_width = arm.empty_width if knows_empty else None
    rig = Rig(arm, seed=seed, chunk=chunk, closed_during=closed_during, empty_width=empty_width)
    rig.through_one_retry()
    assert rig.handoff.control is Control.AUTONOMOUS, rig.handoff.ending

    first = rig.controls.index(Control.RETRYING)
    retry = slice(first, first + rig.controls.count(Control.RETRYING))
    actions, positions = np.array(rig.actions), np.array(rig.positions)
    been = positions[: first + 1]
    margin = HAND_MARGIN if kind is Hand else TARGET_MARGIN * np.ptp(been, axis=0)
    between = np.concatenate(np.linspace(been[:-1], been[1:], 8))
    for position in positions[1:][retry]:
        assert np.linalg.norm((between - position) / margin, axis=1).min() <= 1

    steps = np.abs(arm.space.standardise(actions)[:, arm.space.motion_axes])
    policy_steps = steps[: rig.controls.index(Control.PAUSED)]
    assert (steps[retry] <= policy_steps.max(axis=0) + 1e-9).all()
    assert np.linalg.norm(steps[retry], axis=1).max() <= np.linalg.norm(policy_steps, axis=1).max() + 1e-9

    grips = actions[first - 1 : retry.stop, -1]
    if not knows_empty:
        assert len(set(grips)) == 1
    elif item:
        assert not ((grips[:-1] == arm.closed) & (grips[1:] != arm.closed)).any()


@ARMS
@given(st.lists(st.tuples(st.integers(1, 60), st.sampled_from([*Request])), max_size=4))
def test_the_policy_never_moves_under_an_alarm_and_no_retry_moves_after_a_person_has_stepped_in(kind, asks):
    rig, stepped_in = Rig(kind(), person=True), False
    for steps, request in [*asks, (60, None)]:
        for _ in range(steps):
            control, rig.person_says = rig.step(), None
            assert not (control is Control.AUTONOMOUS and rig.handoff.guard.verdict.alarm)
            assert not (control is Control.RETRYING and stepped_in)
        rig.person_says = Command(request)
        stepped_in |= request is not Request.RETRY


@ARMS
def test_each_attempt_starts_somewhere_else_near_the_start_with_a_fresh_clock_until_the_last(kind):
    rig = Rig(kind(), retries=3).until(Control.ABORTED)
    episode = rig.handoff.end(False)
    assert (rig.handoff.ending, rig.retry.retried, len(episode.alarms)) == ("no retries left", 3, 4)
    assert rig.controls.count(Control.AUTONOMOUS) == 4 * ALARM_AFTER
    starts = np.array(rig.positions)[1 + np.flatnonzero(np.diff(episode.retrying.astype(int)) == -1)]
    travel = np.linalg.norm(rig.positions[ALARM_AFTER] - rig.positions[0])
    assert (np.linalg.norm(starts - rig.positions[0], axis=1) < 0.3 * travel).all()
    assert (np.linalg.norm(np.diff(starts, axis=0), axis=1) > 0.01 * travel).all()
    rig.reset()
    assert rig.through_one_retry().retry.retried == 1


def test_a_rescue_is_recorded_apart_from_the_policys_successes_and_from_a_persons_help():
    episode = Rig(Hand()).through_one_retry().handoff.end(True)
    assert (episode.outcome, episode.success) == (Outcome.RETRIED, True)
    assert not (episode.left_alone or episode.unaided or episode.steered)


@ARMS
def test_a_gripper_that_is_measured_to_be_empty_is_opened(kind):
    rig = Rig(kind(), closed_during=range(20, 99), empty_width=kind.empty_width).through_one_retry()
    assert rig.under(Control.RETRYING)[0][-1, -1] == kind.opened


@ARMS
def test_a_grasp_that_the_policy_gave_up_is_finished_where_it_was_given_up(kind):
    rig = Rig(kind(item=0.3), closed_during=[20], empty_width=kind.empty_width).through_one_retry()
    actions, positions = rig.under(Control.RETRYING)
    closing = np.flatnonzero(actions[:, -1] == kind.closed)
    one_step = np.linalg.norm(rig.positions[21] - rig.positions[20])
    assert np.linalg.norm(positions[closing[0]] - rig.positions[20]) < 1.5 * one_step
    assert closing[-1] == len(actions) - 1


def test_what_the_policy_carried_and_put_down_is_not_picked_up_again():
    rig = Rig(Hand(item=0.3), closed_during=range(10, 30), empty_width=0.002).through_one_retry()
    assert set(rig.under(Control.RETRYING)[0][:, -1]) == {Hand.opened}


@pytest.mark.parametrize(
    "frame", [np.diag([1, -1, 1]), -np.eye(3), [[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.zeros((3, 3))]
)
@pytest.mark.parametrize("seed", range(5))
def test_a_hand_that_does_not_move_as_it_is_told_is_not_retried(frame, seed):
    rig = Rig(Hand(frame=np.array(frame)), seed=seed).until(Control.RETRYING)
    assert Control.RETRYING not in rig.controls and rig.handoff.ending.startswith("no retry, as")


@pytest.mark.parametrize("gain", [0.004, 0.012, 0.04])
def test_how_far_a_command_moves_the_hand_is_measured(gain):
    rig = Rig(Hand(gain)).through_one_retry()
    assert np.linalg.norm(rig.under(Control.RETRYING)[1][-1] - rig.positions[0]) < HAND_MARGIN


def test_an_arm_that_is_not_measured_is_not_retried_and_a_retry_stops_with_its_measurement():
    unmeasured = Rig(Hand())
    while unmeasured.step(position=None) is not Control.ABORTED:
        pass
    assert unmeasured.handoff.ending == "no retry, as position is not measured"
    rig = Rig(Hand()).until(Control.RETRYING)
    assert rig.step(position=[np.nan] * 3) is Control.ABORTED and "no longer measured" in rig.handoff.ending


def test_targets_with_no_feedback_are_refused_before_the_first_action():
    handoff = Handoff(Guard(TimerScorer(), 5, space=SO101.replace(feedback=None)), Retry())
    with pytest.raises(InputError, match="feedback"):
        handoff.step(lambda: [0.0] * 6)


@ARMS
def test_a_blocked_arm_is_not_pushed_on(kind):
    rig = Rig(kind()).until(Control.RETRYING)
    rig.arm.execute = lambda action: None
    rig.until(Control.AUTONOMOUS)
    assert "blocked" in rig.handoff.ending and rig.controls.count(Control.RETRYING) < 30


def test_a_hand_that_is_pushed_off_its_path_is_left_there():
    rig = Rig(Hand()).until(Control.RETRYING)
    rig.step()
    rig.arm.position = rig.arm.position + np.array([0, 0, 0.5])
    assert rig.step() is Control.ABORTED and "left its path" in rig.handoff.ending


def test_a_fault_is_never_retried():
    rig = Rig(Hand())
    for _ in range(30):
        rig.step()
    rig.propose = lambda: read_step([np.nan] * 7)
    rig.until(Control.RETRYING)
    assert Control.RETRYING not in rig.controls and "fault" in rig.handoff.ending


def test_the_person_is_called_only_after_the_last_retry():
    rig = Rig(Hand(), person=True, retries=2).through_one_retry().through_one_retry()
    assert Control.PAUSED not in rig.shown and Control.RETRYING in rig.shown
    rig.until(Control.PAUSED)
    assert rig.shown[-1] is Control.PAUSED and rig.step() is Control.PAUSED


@ARMS
def test_a_person_pauses_a_retry_at_once_and_for_good(kind):
    rig = Rig(kind(), person=True).until(Control.RETRYING)
    for _ in range(5):
        rig.step()
    rig.person_says = Command(Request.PAUSE)
    assert rig.step() is Control.PAUSED
    rig.person_says = None
    assert {rig.step() for _ in range(5)} == {Control.PAUSED}
    assert np.array_equal(rig.actions[-1], kind.space.hold(rig.actions[-6]))


def test_a_person_who_is_not_waited_for_can_pause_a_retry_and_otherwise_the_episode_stops():
    assert Rig(Hand(), person=True, wait=False, retries=1).until().handoff.ending == "no retries left"
    rig = Rig(Hand(), person=True, wait=False).until(Control.RETRYING)
    rig.person_says = Command(Request.PAUSE)
    rig.step()
    rig.person_says = None
    assert rig.step() is Control.PAUSED


@ARMS
def test_an_arm_that_something_else_has_moved_is_not_taken_back_through_the_unknown(kind):
    rig = Rig(kind())
    for _ in range(20):
        rig.step()
    rig.arm.position = rig.arm.target = rig.arm.position + (0.07 if kind is Hand else 40)
    rig.until(Control.RETRYING)
    assert Control.RETRYING not in rig.controls and rig.handoff.ending.startswith("no retry")
