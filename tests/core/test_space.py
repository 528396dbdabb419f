"""Action spaces, and what a pause, a take-over and a hand-back do to an arm in any of them."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vla_guard import BRIDGE, LIBERO, ActionSpace, Guard, InputError
from vla_guard.core.presets import PRESETS
from vla_guard.core.space import StepStandardiser
from vla_guard.core.space_file import as_space, how_to_declare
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
    relative = [name for name, ends in grippers.items() if sum(ends) == 0 and draw(st.booleans())]
    binary = [name for name in grippers if name not in relative and draw(st.booleans())]
    return ActionSpace(
        names,
        absolute=draw(st.booleans()),
        moves=moves,
        grippers=grippers,
        relative_grippers=relative,
        binary_grippers=binary,
    )


class Arm:
    """Where the commands have put an ideal arm of `space`, and its grips."""

    def __init__(self, space, first):
        self.space, self.state = space, np.zeros(space.dof)
        self.execute(first)

    def execute(self, action):
        space = self.space
        is_move = [
            name in space.relative_grippers
            or (name not in space.grippers and (name in space.moves or not space.absolute))
            for name in space.names
        ]
        self.state = np.where(is_move, self.state + action, action)


def rig(space, alarm_at=np.inf):
    operator = SimpleNamespace(command=None)
    operator.poll = lambda situation: operator.command
    handoff = Handoff(Guard(TimerScorer(), alarm_at), operator, space=space)

    def step(proposal, command=None, **signals):
        operator.command = command
        return handoff.step(lambda: proposal, **signals)

    return handoff, step


@given(spaces(), st.integers(1, 4), st.data())
def test_nothing_moves_and_no_grip_changes_unless_somebody_asks(space, alarm_at, data):
    actions = arrays(float, space.dof, elements=VALUES)
    requests = st.sampled_from([None, Request.PAUSE, Request.TAKE_OVER, Request.TAKE_OVER, Request.HAND_BACK])
    handoff, step = rig(space, alarm_at)
    arm = Arm(space, step(data.draw(actions)))
    closed_already = set()
    for _ in range(12):
        touched = data.draw(st.sets(st.integers(0, space.dof - 1), max_size=1))
        motion = [float(axis in touched) for axis in space.motion_axes]
        grip = {space.names[axis]: "close" for axis in space.gripper_axes if axis in touched}
        proposal, before = data.draw(actions), arm.state
        action = step(proposal, Command(data.draw(requests), motion, grip))
        arm.execute(action)
        if handoff.control is Control.AUTONOMOUS:
            np.testing.assert_array_equal(action, proposal)
            closed_already.clear()
            continue
        expected = before.copy()
        for axis in touched if handoff.control is Control.HUMAN else ():
            name = space.names[axis]
            if name in space.relative_grippers:
                expected[axis] += space.grippers[name].closed * (name not in closed_already)
                closed_already.add(name)
            else:
                expected[axis] = space.grippers[name].closed if name in grip else before[axis] + 1
        np.testing.assert_array_equal(arm.state, expected)
        # Loops edit the action that they get in place.
        action[:] = np.nan


@given(spaces(), st.data())
def test_the_array_form_of_standardising_equals_the_streaming_one(space, data):
    actions = data.draw(arrays(float, (5, space.dof), elements=VALUES))
    streamed = list(map(StepStandardiser(space), actions.tolist()))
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
    ("space", "opened", "closed"),
    [(LIBERO, -1, 1), (BRIDGE, 1, 0), ("openvla", 254 / 255, 0), ("openvla", 0.98, 0)],
)
def test_close_closes(space, opened, closed):
    _, step = rig(space, alarm_at=1)
    step([0] * 6 + [opened]), step([0] * 6 + [opened])
    assert step(None, Command(Request.TAKE_OVER, grip="close"))[-1] == closed


def test_with_two_grippers_a_grip_must_name_one():
    with pytest.raises(InputError, match="must name its gripper"):
        ActionSpace(["left", "right"], absolute=False, grippers={"left": (1, 0), "right": (1, 0)}).steer(
            [0, 0], grip="open"
        )


def test_with_no_space_declared_a_handoff_is_refused_beforehand():
    with pytest.raises(InputError, match="declared action space"):
        rig(None)


def test_targets_that_are_declared_as_deltas_are_never_sent_zeros():
    handoff, step = rig(LIBERO)
    for count in range(40):
        step([0.4 + 0.002 * count, -0.1, 0.3 - 0.003 * count, 0, 0, 0, -1])
    assert step(None, Command(Request.PAUSE)) is None and "look like targets" in handoff.ending


def test_a_jammed_joint_is_held_where_it_is_measured_and_the_hold_does_not_follow_a_sag():
    _, step = rig("so101", alarm_at=2)
    for _ in range(2):
        step([0, 0, 95, 0, 0, 0], joints=[0, 0, 2, 0, 0, 25])
    holds = [step([0, 0, 95, 0, 0, 100], joints=[0, 0, 2 - sag, 0, 0, 25]).tolist() for sag in range(9)]
    # The jaw keeps its command of 0. At its measured 25 it would let go.
    assert holds == [[0, 0, 2, 0, 0, 0]] * 9


@pytest.mark.parametrize(("measured_now", "hold"), [(True, [2] * 5 + [0]), (False, None)])
def test_a_measurement_given_to_the_guard_alone_holds_the_arm_only_while_it_is_fresh(measured_now, hold):
    handoff, step = rig("so101")
    handoff.guard.observe(joints=[1] * 6)
    step([95] * 5 + [0])
    if measured_now:
        handoff.guard.observe(joints=[2] * 6)
    np.testing.assert_equal(step(None, Command(Request.PAUSE)), hold)


@pytest.mark.parametrize("size", [5, 6])
def test_measured_joints_must_be_declared_as_feedback(size):
    _, step = rig(JOINTS)
    with pytest.raises(InputError, match='feedback="joints"'):
        step([0] * 6, joints=[0] * size)


def test_a_measurement_that_is_no_number_holds_nothing():
    _, step = rig("so101", alarm_at=1)
    step([0] * 6, joints=[0] * 6)
    assert step([0] * 6, joints=[np.nan] * 6) is None


def test_a_gripper_whose_command_is_unknown_is_not_opened_by_a_first_pause():
    _, step = rig(LIBERO)
    assert step([np.nan] * 7) is None


@pytest.mark.parametrize(("target", "is_fault"), [(52, True), (-8, False)])
def test_a_queued_target_from_before_the_steering_is_a_fault(target, is_fault):
    handoff, step = rig(JOINTS)
    for angle in (49, 50, 51):
        step([angle, 0, 0, 0, 0, 0])
    for _ in range(31):
        steered_to = step(None, Command(Request.TAKE_OVER, [-2, 0, 0, 0, 0]))[0]
    sent = step([target, 0, 0, 0, 0, 0], Command(Request.HAND_BACK))[0]
    assert (steered_to, sent, handoff.guard.verdict.is_fault) == (-9, -9 if is_fault else target, is_fault)


def test_a_relative_gripper_is_shown_as_closed_once_its_changes_add_up_to_that():
    handoff, step = rig("aloha_relative")
    for _ in range(3):
        step([0] * 6 + [-0.3] + [0] * 7)
    assert handoff.situation().closed == {"left_gripper": True, "right_gripper": False}


def test_what_is_left_of_a_chunk_does_not_undo_a_persons_grip():
    handoff, step = rig(LIBERO)
    opening = [0.1] * 6 + [-1]
    handoff.guard.update([opening] * 5, executed=5)
    step(opening)
    for _ in range(2):
        step(None, Command(Request.TAKE_OVER, grip="close"))
    assert step(opening, Command(Request.HAND_BACK))[-1] == 1 and handoff.guard.verdict.is_fault


def test_a_second_reset_keeps_nothing_of_the_first():
    handoff, step = rig(LIBERO, alarm_at=1)
    handoff.reset("a", left_alone=True), handoff.reset("b")
    step([0.1] * 7), step([0.1] * 7)
    assert handoff.control is Control.PAUSED and handoff.end().task == "b"
    with pytest.raises(InputError, match="finite"):
        handoff.reset(last_action=[np.nan] * 7)


def test_a_held_relative_gripper_does_not_keep_moving():
    _, step = rig("aloha_relative", alarm_at=1)
    step([0.01] * 14)
    assert not step([0.01] * 14).any()


def test_a_pause_with_no_steering_leaves_the_score_as_it_was():
    handoff, step = rig(LIBERO)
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
        ({"names": ["x"], "absolute": "no"}, "must be true"),
        ({"names": ["x"], "grippers": {"jaw": (0, 1)}}, "not one of the axes"),
        ({"names": ["x"], "grippers": {"x": (1, 1)}}, "different"),
        ({"names": ["x"], "speeds": [1, 2]}, "each of the 1 motion axes"),
        ({"names": ["x"], "grippers": {"x": (1, 0)}, "relative_grippers": ["x"]}, "opposite changes"),
        ({"names": ["x"], "binary_grippers": ["x"]}, "some of the axes"),
        ({"names": ["x"], "feedback": "Joint Angles"}, "small letters"),
    ],
)
def test_an_impossible_space_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        ActionSpace(**{"absolute": False, **arguments})


def test_a_space_by_name_and_from_a_file(tmp_path):
    assert as_space("Bridge") is BRIDGE
    (tmp_path / "arm.yaml").write_text(
        "names: [a, b, c, d, e, jaw]\nabsolute: yes\ngrippers: {jaw: [100, 0]}"
    )
    assert as_space(tmp_path / "arm.yaml") == JOINTS
    assert all(ActionSpace(**space.as_dict()) == space for space in PRESETS.values())


@pytest.mark.parametrize("text", ["names: [x, y]", how_to_declare("xy").partition("\n")[2]])
def test_a_file_that_does_not_say_whether_it_means_targets_is_refused(tmp_path, text):
    (tmp_path / "arm.yaml").write_text(text)
    with pytest.raises(InputError, match="absolute"):
        as_space(tmp_path / "arm.yaml")


def test_making_a_handoff_clears_no_alarm():
    guard = Guard(TimerScorer(), 0, space=LIBERO)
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
    assert not handoff.guard.verdict.is_fault
