import json
import math
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vla_guard import LIBERO, AlarmKind, Guard, GuardWarning, InputError, WindowScorer, to_executed
from vla_guard.core.tasks import task_key
from vla_guard.guard import Rule
from vla_guard.scoring import FlipScorer, HighestScorer, Scorer, TimerScorer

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


class Given(Scorer):
    """A user's score, with only what the manual asks for."""

    def __init__(self, function):
        self.function = function

    def reset(self):
        pass

    def advance(self, action, entropy):
        return self.function()


@pytest.mark.parametrize(
    "combine", [lambda own: own, lambda own: HighestScorer([TimerScorer(), own], [9, 1])]
)
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda: 5, "above its threshold"),
        (lambda: math.nan, "fault: the score is NaN"),
        (lambda: 1 / 0, "fault: the score raised ZeroDivisionError"),
        (lambda: None, "fault: the score raised TypeError"),
    ],
)
def test_a_users_score_never_loses_an_alarm(combine, function, reason):
    calls = []
    assert reason in Guard(combine(Given(function)), 1, calls.append).update(STILL).reason
    assert len(calls) == 1


def test_an_explanation_that_raises_loses_no_alarm():
    scorer = Given(lambda: 5)
    scorer.explain = lambda: 1 / 0
    assert Guard(scorer, 1).update(STILL).alarm


def test_a_quiet_step_in_another_thread_cannot_overwrite_an_alarm():
    def slow_and_quiet():
        time.sleep(0.002)
        return 0

    calls = []
    guard = Guard(Given(slow_and_quiet), 1, calls.append)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda step: guard.update([math.nan if step in (3, 4) else 0.0]), range(40)))
    assert (guard.verdict.step, guard.verdict.alarm, len(calls)) == (39, True, 1)


def test_setting_the_threshold_acts_at_once_and_in_every_rule():
    guard = Guard.from_rules([Rule(TimerScorer(), 50, frozenset("a")), Rule(TimerScorer(), 60)])
    guard.update(STILL)
    guard.threshold = 1
    assert guard.update(STILL).alarm
    guard.reset("b")
    assert guard.verdict.threshold == guard.copy().threshold == 1


class Height(Scorer):
    signals = ("position",)

    def reset(self):
        pass

    def advance(self, action, entropy, position):
        return position[2]


def guard_with_signals():
    return Guard.from_rules([Rule(Height(), 1), Rule(TimerScorer(), 100)])


def test_the_first_step_picks_the_rule_by_its_signals():
    guard = guard_with_signals()
    guard.observe(position=[0, 0, 0.5])
    assert guard.update(STILL)[1:3] == (0.5, 1)
    guard.reset()
    assert guard.update(STILL)[1:3] == (1, 100)
    assert guard.update(STILL, position=[0, 0, 9])[1:4] == (2, 100, False)


@pytest.mark.parametrize(("position", "reason"), [(None, "stopped in the middle"), ([0, 0, math.nan], "NaN")])
def test_a_signal_that_stops_or_breaks_is_a_fault(position, reason):
    guard = guard_with_signals()
    guard.observe(position=[0, 0, 0.5])
    guard.update(STILL)
    assert reason in guard.update(STILL, position=position).reason


def test_a_missing_or_misspelt_signal_is_named():
    with pytest.raises(InputError, match="Pass position= to"):
        Guard(Height(), 1).update(STILL)
    with pytest.warns(GuardWarning, match="Is position meant"):
        guard_with_signals().update(STILL, postion=[0, 0, 0])


@pytest.mark.parametrize(
    "spelling",
    [
        "Open the caf\u00e9's door.",
        "open the cafe\u0301\u2019s door!",
        '\ufeff"\uff2fpen the_caf\u00e9s\u00a0door"',
    ],
)
def test_punctuation_and_unicode_form_make_no_new_task(spelling):
    assert task_key(spelling) == "open the caf\u00e9s door"


def test_signs_and_decimal_points_do_make_new_tasks():
    assert len({task_key(f"turn by {angle}") for angle in ("1.5", "15", "-15")}) == 3


@pytest.mark.parametrize(("task", "words"), [("c", "never saw the task 'c'"), (None, "given no task")])
def test_a_task_without_rules_of_its_own_is_said_once(task, words):
    guard = Guard.from_rules([Rule(TimerScorer(), 50, frozenset("ab")), Rule(TimerScorer(), 60)])
    with pytest.warns(GuardWarning, match=words) as said:
        for robot in (guard, guard, guard.copy()):
            robot.reset(task)
            assert not robot.update(STILL).familiar
    assert len(said) == 1


def test_a_chunks_executed_part_is_judged_before_any_of_it_runs():
    guard = Guard(TimerScorer(), 7)
    chunk = np.tile(STILL, (10, 1))
    with pytest.raises(InputError, match="chunk_steps"):
        guard.update(chunk)
    guard.chunk_steps = 5
    assert [guard.update(chunk)[::3][:2] for _ in range(2)] == [(4, False), (9, True)]
    guard.reset()
    chunk[9, 0] = math.nan
    assert guard.update(chunk).alarm


def test_a_guard_survives_pickling():
    assert pickle.loads(pickle.dumps(Guard(TimerScorer(), 0))).update(STILL).alarm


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
    grippers = {"gripper": (open_value, 1 if open_value < 1 else 0)}
    space = LIBERO.replace(grippers=grippers, binary_grippers=["gripper"])
    return Guard(FlipScorer(10, [0] * 6 + [10]), 100, space=space)


@pytest.mark.parametrize(
    ("open_value", "grips"),
    [(-1, [-1, 1, -1]), (1, [254 / 255, 0, 254 / 255]), (1, [1, 0, 1]), (0, [0, 1, 0]), (1, [-1, 1, -1])],
)
def test_gripper_flips_count_in_every_convention(open_value, grips):
    guard = gripper_guard(open_value)
    assert [guard.update([0] * 6 + [grip]).score for grip in grips] == [0, 1, 2]


def test_openvlas_own_gripper_is_never_read_as_closed():
    verdict = Guard(FlipScorer(10), 100).update([0] * 6 + [254 / 255])
    assert verdict.kind is AlarmKind.MISMATCH and "to_executed" in verdict.reason


def test_a_fault_outranks_an_alarm_that_the_loop_ran_past():
    calls = []
    guard = Guard(TimerScorer(), 1, calls.append)
    kinds = [guard.update(action).kind for action in (STILL, STILL, [math.nan] * 7, STILL)]
    assert kinds[0] is None and not kinds[1].is_fault and kinds[2:] == [AlarmKind.FAULT] * 2
    assert len(calls) == 1


def test_a_chunk_counts_as_many_steps_as_are_executed():
    guard, chunk = Guard(TimerScorer(), 100), np.tile(STILL, (10, 1))
    guard.chunk_steps = 10
    assert [guard.update(chunk, executed=count).score for count in (6, 10, 7)] == [6, 16, 23]
    with pytest.raises(InputError, match="whole number above 0"):
        guard.update(chunk, executed=0)


@pytest.mark.parametrize("chunk_steps", [None, 2])
def test_each_environment_of_a_batch_has_its_own_episode(chunk_steps):
    guard = Guard(TimerScorer(), 100)
    guard.chunk_steps = chunk_steps
    batch = guard.batch(8)
    actions = np.tile(STILL, (8, 3, 1) if chunk_steps else (8, 1))
    batch.update(actions)
    batch[2].reset()
    actions[5] = math.nan
    verdicts = batch.update(actions, gripper_width=np.zeros(8))
    assert [verdict.alarm for verdict in verdicts] == [index == 5 for index in range(8)]
    assert (verdicts[0].score, verdicts[2].score) == (2 * (chunk_steps or 1), chunk_steps or 1)
    with pytest.raises(InputError, match="7 rows"):
        batch.update(actions[1:])


def test_to_executed_turns_openvlas_gripper_into_liberos():
    assert to_executed([[0.5, 0.996], [0.5, 0.0]]).tolist() == [[0.5, -1], [0.5, 1]]


def test_a_guard_loads_nothing_heavy():
    program = (
        "import sys, vla_guard, vla_guard.cli; vla_guard.Guard(vla_guard.WindowScorer(5), 1);"
        "print({'torch', 'mujoco', 'robosuite', 'pyarrow', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
