"""Action spaces, and what a pause, a take-over and a hand-back do to an arm in any of them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vla_guard import BRIDGE, LIBERO, ActionSpace, Guard, InputError
from vla_guard.core.space_file import as_space
from vla_guard.handoff import Command, Control, Handoff, Request
from vla_guard.scoring import TimerScorer

VALUES = st.floats(-1000, 1000)
GRIPPERS = st.sampled_from([(-1, 1), (1, -1), (1, 0), (0, 1), (0.08, 0), (850, 0), (0, 255)])
JOINTS = ActionSpace([*"abcde", "jaw"], absolute=True, grippers={"jaw": (100, 0)})


@st.composite
def spaces(draw):
    names = [f"axis {index}" for index in range(draw(st.integers(1, 14)))]
    grippers = draw(st.dictionaries(st.sampled_from(names), GRIPPERS, max_size=3))
    moves = [name for name in names if name not in grippers and draw(st.integers(0, 3)) == 3]
    return ActionSpace(names, absolute=draw(st.booleans()), moves=moves, grippers=grippers)


class Arm:
    """Where the commands have put an ideal arm of `space`, and its grips."""

    def __init__(self, space, first):
        self.space, self.state = space, np.zeros(space.dof)
        self.execute(first)

    def execute(self, action):
        space = self.space
        is_move = [
            name not in space.grippers and (name in space.moves or not space.absolute) for name in space.names
        ]
        self.state = np.where(is_move, self.state + action, action)


def rig(space=None, alarm_at=np.inf):
    operator = SimpleNamespace(command=None)
    operator.poll = lambda situation: operator.command
    handoff = Handoff(Guard(TimerScorer(), alarm_at), operator, space=space)

    def step(proposal, command=None):
        operator.command = command
        return handoff.step(lambda: proposal)

    return handoff, step


@given(spaces(), st.integers(1, 4), st.data())
def test_nothing_moves_and_no_grip_changes_unless_somebody_asks(space, alarm_at, data):
    actions = arrays(float, space.dof, elements=VALUES)
    requests = st.sampled_from([None, Request.PAUSE, Request.TAKE_OVER, Request.TAKE_OVER, Request.HAND_BACK])
    handoff, step = rig(space, alarm_at)
    arm = Arm(space, step(data.draw(actions)))
    for _ in range(12):
        touched = data.draw(st.sets(st.integers(0, space.dof - 1), max_size=1))
        motion = [float(axis in touched) for axis in space.motion_axes]
        grip = {space.names[axis]: "close" for axis in space.gripper_axes if axis in touched}
        proposal, before = data.draw(actions), arm.state
        action = step(proposal, Command(data.draw(requests), motion, grip))
        arm.execute(action)
        if handoff.control is Control.AUTONOMOUS:
            np.testing.assert_array_equal(action, proposal)
            continue
        expected = before.copy()
        for axis in touched if handoff.control is Control.HUMAN else ():
            name = space.names[axis]
            expected[axis] = space.grippers[name].closed if name in grip else before[axis] + 1
        np.testing.assert_array_equal(arm.state, expected)
        # Loops edit the action that they get in place.
        action[:] = np.nan


@given(spaces(), st.data())
def test_the_array_form_of_standardising_equals_the_streaming_one(space, data):
    actions = data.draw(arrays(float, (5, space.dof), elements=VALUES))
    rows = actions.tolist()
    streamed = [space.standardise_step(row, before) for row, before in zip(rows, [None, *rows])]
    np.testing.assert_array_equal(space.standardise(actions), streamed)


def test_joint_targets_pause_where_they_are():
    _, step = rig(JOINTS, alarm_at=1)
    step([12, -85, 90, 45, -3, 22])
    assert step([0, 0, 0, 0, 0, 100]).tolist() == [12, -85, 90, 45, -3, 22]


def test_a_first_pause_holds_the_last_action_given_or_else_sends_no_target():
    handoff, step = rig(JOINTS, alarm_at=0)
    assert step([1] * 6) is None
    handoff.reset(last_action=[5] * 6)
    assert step([1] * 6).tolist() == [5] * 6


@pytest.mark.parametrize(
    ("space", "opened", "closed"), [(LIBERO, -1, 1), (BRIDGE, 1, 0), (None, 254 / 255, 0)]
)
def test_close_closes(space, opened, closed):
    _, step = rig(space, alarm_at=1)
    step([0] * 6 + [opened]), step([0] * 6 + [opened])
    assert step(None, Command(Request.TAKE_OVER, grip="close"))[-1] == closed


def test_with_two_grippers_a_grip_must_name_one():
    with pytest.raises(InputError, match="must name its gripper"):
        ActionSpace(["left", "right"], grippers={"left": (1, 0), "right": (1, 0)}).steer([0, 0], grip="open")


@pytest.mark.parametrize(
    "actions",
    [
        [[12, -85, 90, 45, -3, 22]],
        [[0.1] * 6 + [850]],
        [[0.4 + 0.002 * step, -0.1, 0.3 - 0.003 * step, 0, 0, 0, -1] for step in range(40)],
    ],
    ids=["degrees", "gripper", "pose"],
)
def test_undeclared_actions_that_zeros_would_not_hold_are_refused(actions):
    _, step = rig()
    with pytest.raises(InputError, match="Declare what the actions mean"):
        for action in actions:
            step(action)
        step(None, Command(Request.PAUSE))


def test_a_pause_with_no_steering_leaves_the_score_as_it_was():
    handoff, step = rig()
    for request in (None, None, Request.PAUSE, Request.TAKE_OVER, Request.HAND_BACK):
        step([0.1] * 6 + [-1], Command(request))
    assert handoff.guard.verdict[:2] == (4, 3)


def test_a_handoff_and_its_guard_must_agree_on_the_space():
    with pytest.raises(InputError, match="The guard takes actions of"):
        Handoff(Guard(TimerScorer(), 1, space=LIBERO), None, space=BRIDGE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"names": "xyz"}, "list with a word"),
        ({"names": ["x", "x"]}, "name of its own"),
        ({"names": ["x"], "absolute": "no"}, "true or false"),
        ({"names": ["x"], "grippers": {"jaw": (0, 1)}}, "not one of the axes"),
        ({"names": ["x"], "grippers": {"x": (1, 1)}}, "different"),
        ({"names": ["x"], "speeds": [1, 2]}, "each of the 1 motion axes"),
    ],
)
def test_an_impossible_space_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        ActionSpace(**arguments)


def test_a_space_by_name_from_a_file_and_from_statistics(tmp_path):
    assert as_space("Bridge") is BRIDGE
    (tmp_path / "arm.yaml").write_text(
        "names: [a, b, c, d, e, jaw]\nabsolute: yes\ngrippers: {jaw: [100, 0]}"
    )
    assert as_space(tmp_path / "arm.yaml") == JOINTS

    statistics = {"q01": [-0.03] * 6 + [0], "q99": [0.04] * 6 + [1], "mask": [True] * 6 + [False]}
    path = tmp_path / "dataset_statistics.json"
    path.write_text(json.dumps({"bridge_orig": {"action": statistics}}))
    assert as_space(path).means_the_same(BRIDGE)
    statistics["q01"][0] = 0.02
    path.write_text(json.dumps({"action": statistics}))
    with pytest.raises(InputError, match="moves or targets"):
        as_space(path)


def wandering(columns):
    """Twenty smooth actions. `columns` has m for a motion axis, and g for a closed gripper."""
    waves = 0.6 * np.sin(np.arange(20)[:, None] / 4 + np.arange(len(columns)))
    return np.where([kind == "g" for kind in columns], 1.0, waves)


@pytest.mark.parametrize("columns", ["mmmgmmmg", "gmmm", "mmm"], ids=["two arms", "gripper first", "none"])
def test_an_undeclared_arm_whose_gripper_is_not_just_the_last_axis_is_never_paused(columns):
    _, step = rig()
    for action in wandering(columns):
        step(action)
    with pytest.raises(InputError, match="Declare what the actions mean"):
        step(None, Command(Request.PAUSE))


def test_a_continuous_gripper_that_hits_openvlas_value_by_chance_keeps_its_convention():
    _, step = rig()
    for grip in (-0.998, 254 / 255):
        step([0] * 6 + [grip])
    step(None, Command(Request.PAUSE))
    assert step(None, Command(Request.TAKE_OVER, grip="open"))[-1] == -1


def test_making_a_handoff_clears_no_alarm():
    guard = Guard(TimerScorer(), 0)
    guard.update([0] * 7)
    handoff = Handoff(guard, SimpleNamespace(poll=lambda situation: Command(Request.HAND_BACK)))
    assert handoff.step(lambda: [1] * 7) is None and guard.verdict.alarm


def test_a_chunk_that_was_judged_whole_is_executed_an_action_at_a_time():
    handoff, _ = rig(LIBERO, alarm_at=5)
    handoff.guard.chunk_steps, queue = 3, []
    chunk = np.linspace(0.1, 0.4, 4)[:, None] * ([1] * 6 + [-1])

    def policy():
        if not queue:
            handoff.guard.update(chunk)
            queue.extend(chunk[:3])
        return queue.pop(0)

    executed = [handoff.step(policy)[0] for _ in range(5)]
    np.testing.assert_allclose(executed, [0.1, 0.2, 0.3, 0, 0])
    assert not handoff.guard.verdict.reason.startswith("fault")
