import json
import math
import subprocess
import sys
import threading

import numpy as np
import pytest

from vla_guard import ActionSpace, Guard, InputError, WindowScorer, to_executed
from vla_guard.scoring import FlipScorer, Scorer, TimerScorer

STILL = [0.0] * 6 + [-1.0]


def test_the_alarm_is_strictly_above_the_threshold():
    guard = Guard(TimerScorer(), 2)
    verdicts = [guard.update(action=STILL) for _ in range(3)]
    assert [(v.step, v.score, v.alarm) for v in verdicts] == [(0, 1, False), (1, 2, False), (2, 3, True)]
    assert guard.verdict is verdicts[-1]


def test_an_alarm_latches_and_calls_back_once():
    calls = []
    guard = Guard(WindowScorer(1), 1, on_alarm=calls.append)
    alarms = [guard.update(STILL, [nats] * 7).alarm for nats in (0, 2, 0, 3)]
    assert alarms == [False, True, True, True]
    assert [verdict.step for verdict in calls] == [1]
    guard.reset()
    assert not guard.update(STILL, [0] * 7).alarm


def test_the_reason_names_the_axis_and_when_it_began():
    guard = Guard(WindowScorer(3), 0.4)
    for nats in (0, 0, 0, 0, 3, 3, 3):
        verdict = guard.update(STILL, [0, 0, nats, 0, 0, 0, 0])
    assert verdict.reason == "the policy is unsure, mostly on z, since step 4"


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e300])
@pytest.mark.parametrize("where", ["action", "entropy"])
def test_a_step_that_cannot_be_scored_alarms(bad, where):
    step = {"action": list(STILL), "entropy": [0.0] * 7}
    step[where][3] = bad
    verdict = Guard(WindowScorer(5), math.inf).update(**step)
    assert verdict.alarm
    assert where in verdict.reason
    json.dumps(verdict.as_json(), allow_nan=False)


def test_a_users_score_that_returns_nan_alarms():
    class Broken(Scorer):
        def reset(self):
            pass

        def advance(self, action, entropy):
            return math.nan

    assert Guard(Broken(), 1).update(STILL).alarm


def test_a_wrong_shape_raises_and_is_not_a_step():
    guard = Guard(TimerScorer(), 10)
    guard.update(STILL)
    with pytest.raises(InputError, match=r"shape \(7,\), not \(6,\)"):
        guard.update(STILL[:6])
    assert guard.update(STILL).step == 1


def test_a_callback_that_raises_leaves_the_alarm_set():
    guard = Guard(TimerScorer(), 0, on_alarm=lambda verdict: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        guard.update(STILL)
    assert guard.verdict.alarm
    assert guard.update(STILL).alarm


def test_the_alarm_is_visible_while_a_callback_hangs():
    entered, release = threading.Event(), threading.Event()
    guard = Guard(TimerScorer(), 0, on_alarm=lambda verdict: (entered.set(), release.wait()))
    loop = threading.Thread(target=guard.update, args=(STILL,))
    loop.start()
    entered.wait()
    assert guard.verdict.alarm
    assert loop.is_alive()
    release.set()


def test_guards_that_share_a_scorer_share_no_state():
    first = Guard(WindowScorer(4), 10)
    second = first.copy()
    first.update(STILL, [4] * 7)
    assert second.update(STILL, [0] * 7).score == 0


def test_the_callers_arrays_are_neither_changed_nor_kept():
    action, entropy = np.array([0, 0, 0, 0, 0, 0, 254 / 255]), np.ones(7)
    verdict = gripper_guard(1).update(action, entropy)
    entropy[:] = 9
    assert action[-1] == 254 / 255
    assert verdict.entropy.tolist() == [1] * 7


def gripper_guard(open_value):
    space = ActionSpace.assume(7, (open_value, 1 if open_value < 1 else 0))
    return Guard(FlipScorer(10, [0] * 6 + [10]), 100, space=space)


@pytest.mark.parametrize(
    ("open_value", "grips"),
    [(-1, [-1, 1, -1]), (-1, [254 / 255, 0, 254 / 255]), (1, [1, 0, 1]), (0, [0, 1, 0]), (1, [-1, 1, -1])],
)
def test_gripper_flips_count_in_every_convention(open_value, grips):
    guard = gripper_guard(open_value)
    assert [guard.update([0] * 6 + [grip]).score for grip in grips] == [0, 1, 2]


def test_to_executed_turns_openvlas_gripper_into_liberos():
    assert to_executed([[0.5, 0.996], [0.5, 0.0]]).tolist() == [[0.5, -1], [0.5, 1]]


def test_a_guard_loads_nothing_heavy():
    program = (
        "import sys, vla_guard, vla_guard.cli; vla_guard.Guard(vla_guard.WindowScorer(5), 1);"
        "print({'torch', 'mujoco', 'robosuite', 'pyarrow', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
