from functools import partial

import numpy as np
import pytest

from tests.lerobot.saved import SO101, SO_NAMES, TASKS, so101
from vla_guard import LIBERO, Guard, InputError, Recorder, calibrate, read_episodes
from vla_guard.episodes import Outcome
from vla_guard.integrations.leader_arm import LeaderArmSupervisor, space_for_robot
from vla_guard.scoring import TimerScorer

POSE = np.full(6, 20.0)
MEASURED = {"joints": POSE}


def recorded(guard, folder):
    supervisor, recorder = LeaderArmSupervisor(guard, 30), Recorder(folder, guard=guard)
    recorder.record_for(supervisor)
    return supervisor, recorder


def attempt(supervisor, steps):
    supervisor.reset(TASKS[0], left_alone=supervisor.guard.faults_only, last_action=POSE)
    return [supervisor.admit(POSE + step, MEASURED) for step in range(steps)]


def test_an_alarm_holds_until_a_person_hands_back_and_the_record_says_who_drove(tmp_path):
    supervisor, recorder = recorded(Guard(TimerScorer(), 3.5, space=SO101), tmp_path)
    assert attempt(supervisor, 6) == [True] * 3 + [False] * 3
    assert supervisor.hold(MEASURED).tolist() == [20] * 5 + [22]
    supervisor.correct(POSE - 5, MEASURED)
    assert not supervisor.admit(POSE, MEASURED)
    supervisor.hand_back()
    assert supervisor.admit(POSE + 1, MEASURED)
    supervisor.end(True)
    assert attempt(supervisor, 6).index(False) == 3
    supervisor.end(False)
    recorder.close()

    helped, given_up = read_episodes(tmp_path).episodes
    assert (helped.outcome, helped.success, given_up.outcome) == (Outcome.ASSISTED, True, Outcome.STOPPED)
    assert helped.actions[:, 0].tolist() == [20, 21, 22, 20, 15, 21]
    assert helped.alarms[0].action == (POSE + 3).tolist()


def test_with_no_guard_a_nan_still_pauses_and_only_untouched_attempts_are_labels(tmp_path):
    supervisor, recorder = recorded(Guard.for_faults(SO101), tmp_path)
    pause_to_mark = partial(supervisor.hold, MEASURED)
    for interfere in (pause_to_mark, supervisor.hand_back, lambda: supervisor.correct(POSE, MEASURED)):
        assert all(attempt(supervisor, 3))
        interfere()
        supervisor.end(True)
    attempt(supervisor, 1)
    assert not supervisor.admit(POSE * np.nan, MEASURED)
    attempt(supervisor, 3)
    recorder.close()
    data = read_episodes(tmp_path)
    outcomes = [episode.outcome.value for episode in data.episodes]
    assert outcomes == ["success", "assisted", "assisted", "stopped", "unlabelled"]
    assert data.labelled() == data.episodes[:1]


def test_a_correction_is_recorded_as_it_was_sent_whatever_range_was_declared():
    supervisor = LeaderArmSupervisor(Guard.for_faults(SO101.replace(grippers={"gripper.pos": (1, 0)})), 30)
    attempt(supervisor, 0)
    for grip in (90, 60, 20):
        supervisor.correct(np.append(POSE[:5], grip), MEASURED)
    assert supervisor.end().actions[:, 5].tolist() == [90, 60, 20]


def test_a_guard_for_another_control_rate_is_refused(tmp_path):
    guard = calibrate(
        read_episodes(so101(tmp_path, 6, fps=10), outcomes="success"), 0.2, method="timer"
    ).guard
    with pytest.raises(InputError, match="at 10 steps a second, not 30"):
        LeaderArmSupervisor(guard, 30)


def test_the_space_must_fit_the_robot():
    def space(given, robot="so_follower", names=SO_NAMES, state=SO_NAMES):
        return space_for_robot(robot, names, state, POSE, given)

    assert space(None) == space(SO101.replace(feedback=None), "yam_follower") == SO101
    assert space(None, state=[*SO_NAMES, "gripper.vel"]).feedback == "pose"
    with pytest.raises(InputError, match=r"(?s)--strategy\.space.*OPEN, CLOSED"):
        space(None, "yam_follower")
    with pytest.raises(InputError, match="runs from 20 to 20, but 1 is read as open"):
        space(SO101.replace(grippers={"gripper.pos": (1, 0)}), "yam_follower")
    with pytest.raises(InputError, match=r"x\.vel take speeds"):
        space(SO101, names=["x.vel", *SO_NAMES[1:]])
    for other in (LIBERO, SO101.replace(absolute=False), SO101.replace(names=SO_NAMES[::-1])):
        with pytest.raises(InputError, match="in that order"):
            space(other)
