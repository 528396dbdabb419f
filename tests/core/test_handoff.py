import queue
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vla_guard import LIBERO, Guard
from vla_guard.handoff import Command, Control, Handoff, Request
from vla_guard.handoff.sticks import MOTION_LIFETIME
from vla_guard.handoff.switchboard import SECOND_ABORT, Switchboard
from vla_guard.scoring import TimerScorer
from vla_guard.scoring.scorer import Explanation

GRASPING = [0.5] * 6 + [1.0]
DROPPING = [0.5] * 6 + [-1.0]
HOLDING = [0.0] * 6 + [1.0]


class Rig:
    """A handoff whose guard alarms at the third action, with a clock and an operator set by the test."""

    def __init__(self, on_alarm=None, operator=None):
        self.now, self.command, self.asked = 0.0, None, 0
        guard = Guard(TimerScorer(), 2, on_alarm, space=LIBERO)
        self.handoff = Handoff(guard, operator or self, timeout=10, clock=lambda: self.now)

    def poll(self, situation):
        return self.command

    def step(self, command=None, proposal=GRASPING):
        def policy():
            self.asked += 1
            return proposal

        self.command = command
        action = self.handoff.step(policy)
        return None if action is None else action.tolist()

    def alarmed(self):
        assert [self.step(), self.step()] == [GRASPING] * 2
        assert self.step(proposal=DROPPING) == HOLDING
        return self


def test_an_alarm_drops_the_action_and_keeps_the_grip():
    rig = Rig().alarmed()
    assert rig.handoff.control is Control.PAUSED
    assert rig.step(Command(motion=[1] * 6, grip=-1)) == HOLDING
    assert rig.asked == 3


def test_a_person_drives_and_the_policy_infers_afresh_on_resume():
    rig = Rig().alarmed()
    assert rig.step(Command(Request.TAKE_OVER, [0.2] * 6)) == [0.2] * 6 + [1]
    assert rig.step() == HOLDING
    assert rig.step(Command(Request.HAND_BACK), proposal=[0.1] * 7) == [0.1] * 7
    assert not rig.handoff.guard.verdict.alarm


def test_the_guard_still_alarms_after_a_resume():
    rig = Rig().alarmed()
    assert [rig.step(Command(Request.HAND_BACK)), rig.step(), rig.step()] == [GRASPING, GRASPING, HOLDING]


def test_taking_over_with_no_alarm_pauses_first():
    rig = Rig()
    rig.step()
    assert rig.step(Command(Request.TAKE_OVER, [1] * 6)) == HOLDING
    assert rig.step(Command(motion=[1] * 6)) == [1] * 7


@pytest.mark.parametrize("last_word", [None, Command(Request.TAKE_OVER)])
def test_silence_holds_the_arm_and_then_stops_for_good(last_word):
    rig = Rig().alarmed()
    rig.step(last_word)
    rig.now = 9
    assert rig.step() == HOLDING
    rig.now = 11
    assert rig.step() is None
    assert rig.step(Command(Request.HAND_BACK)) is None


def test_a_callback_that_raises_costs_no_hold_and_is_reported(monkeypatch):
    reported = queue.Queue()
    monkeypatch.setattr(threading, "excepthook", reported.put)
    Rig(on_alarm=lambda verdict: 1 / 0).alarmed()
    assert reported.get(timeout=60).exc_type is ZeroDivisionError


def test_a_callback_that_hangs_delays_no_hold():
    release = threading.Event()
    rig = Rig(on_alarm=lambda verdict: release.wait()).alarmed()
    assert rig.step() == HOLDING
    release.set()


def test_a_motion_that_is_no_number_holds_the_arm():
    assert Rig().alarmed().step(Command(Request.TAKE_OVER, [np.nan] * 6)) == HOLDING


@given(st.lists(st.none() | st.sampled_from([Command(), *map(Command, Request)]), max_size=30))
def test_the_policy_moves_the_arm_only_without_an_alarm(commands):
    rig = Rig()
    for command in commands:
        rig.now += 3
        moved = rig.step(command) == GRASPING
        assert moved == (rig.handoff.control is Control.AUTONOMOUS)
        assert not (moved and rig.handoff.guard.verdict.alarm)


def driven_from_a_page():
    rig = None
    switchboard = Switchboard(speed=1, clock=lambda: rig.now if rig else 0)
    rig = Rig(operator=switchboard)
    rig.alarmed()
    switchboard.receive("first", {"request": "take_over"})
    switchboard.receive("first", {"motion": [1, 0, 0, 0, 0, 0]})
    assert rig.step()[0] == 1
    return switchboard, rig


def test_a_hand_back_sent_while_the_policy_drives_dismisses_no_later_alarm():
    switchboard = Switchboard()
    handoff = Handoff(Guard(TimerScorer(), 1, space=LIBERO), switchboard)
    handoff.step(lambda: GRASPING)

    def policy_that_is_slow():
        switchboard.receive("first", {"request": "hand_back"})
        return GRASPING

    handoff.step(policy_that_is_slow)
    assert handoff.step(lambda: GRASPING).tolist() == HOLDING and handoff.guard.verdict.alarm


def test_a_hand_back_holds_only_for_the_alarm_that_the_page_showed():
    switchboard = Switchboard()
    rig = Rig(operator=switchboard).alarmed()
    first_alarm = switchboard.situation
    assert switchboard.receive("first", {"request": "hand_back"}, first_alarm) is None
    rig.alarmed()
    assert "paused since" in switchboard.receive("first", {"request": "hand_back"}, first_alarm)
    assert rig.step() == HOLDING and rig.handoff.guard.verdict.alarm


def test_a_second_press_that_comes_while_the_first_is_followed_dismisses_no_later_alarm():
    class PressedAgainAfterThePoll(Switchboard):
        def poll(self, situation):
            command = super().poll(situation)
            if command and command.request is Request.HAND_BACK:
                self.receive("first", {"request": "hand_back"})
            return command

    switchboard = PressedAgainAfterThePoll()
    rig = Rig(operator=switchboard).alarmed()
    switchboard.receive("first", {"request": "hand_back"})
    assert rig.step(proposal=[np.nan] * 7) == HOLDING
    assert rig.step() == HOLDING and rig.handoff.guard.verdict.is_fault


def test_one_page_has_control_at_a_time():
    switchboard, rig = driven_from_a_page()
    for message in ({"request": "take_over"}, {"request": "hand_back"}, {"grip": "gripper"}):
        assert switchboard.receive("second", message) in ("Another page has control.", "Take over first.")
    switchboard.leave("second")
    assert rig.step() == [1, 0, 0, 0, 0, 0, 1]


def test_a_page_that_leaves_pauses_the_arm():
    switchboard, rig = driven_from_a_page()
    switchboard.leave("first")
    assert rig.step() == HOLDING
    assert rig.handoff.control is Control.PAUSED


def test_a_stalled_link_stops_the_arm():
    _, rig = driven_from_a_page()
    rig.now += MOTION_LIFETIME
    assert rig.step() == HOLDING


def test_a_released_key_adds_no_step_and_a_tap_is_one():
    switchboard, rig = driven_from_a_page()
    for position in (1, 0):
        switchboard.receive("first", {"motion": [position, 0, 0, 0, 0, 0]})
    assert rig.step() == HOLDING
    for position in (-1, 0):
        switchboard.receive("first", {"motion": [position, 0, 0, 0, 0, 0]})
    rig.now += 1
    assert [rig.step()[0], rig.step()[0]] == [-1, 0]


def test_a_second_abort_only_pauses_the_next_episode():
    switchboard, rig = driven_from_a_page()
    switchboard.receive("first", {"request": "abort"})
    assert rig.step() is None
    rig.handoff.reset()
    rig.step()
    switchboard.receive("first", {"request": "abort"})
    assert rig.step() == HOLDING
    rig.now += SECOND_ABORT
    switchboard.receive("first", {"request": "abort"})
    assert rig.step() is None


def test_a_reason_counts_the_persons_steps_too():
    class LastTwo(TimerScorer):
        def resume(self, steps):
            self.reset()

        def explain(self):
            return Explanation("stuck", 2)

    rig = Rig()
    rig.handoff = Handoff(Guard(LastTwo(), 2, space=LIBERO), rig)
    rig.alarmed()
    for _ in range(10):
        rig.step(Command(Request.TAKE_OVER, [0.1] * 6))
    rig.step(Command(Request.HAND_BACK)), rig.step(), rig.step()
    assert (rig.handoff.steps, rig.handoff.guard.verdict.reason) == (16, "stuck, since step 14")
