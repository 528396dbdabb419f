import numpy as np
import pytest

from tests.lerobot.saved import SO101, SO_NAMES, TASKS
from vla_guard import LIBERO, ActionSpace, Guard, InputError, read_episodes
from vla_guard.episodes import Outcome
from vla_guard.integrations.leader_arm import Attempts, space_for_robot
from vla_guard.scoring import TimerScorer

POSE = np.full(6, 20.0)


def admitted(attempts, count):
    return [attempts.admit(POSE + step, POSE) for step in range(count)]


def test_an_alarm_holds_until_a_person_hands_back_and_the_record_says_who_drove(tmp_path):
    attempts = Attempts(Guard(TimerScorer(), 3.5), SO101, TASKS[0], tmp_path, 30)
    allowed = admitted(attempts, 8).index(False)
    assert allowed > 0 and not any(admitted(attempts, 2))
    attempts.correct(POSE - 5)
    assert not attempts.admit(POSE, POSE)
    attempts.hand_back()
    assert not attempts.guard.verdict.alarm
    attempts.end(True)
    assert admitted(attempts, 8).index(False) == allowed
    attempts.end(False)
    attempts.close()

    helped, given_up = read_episodes(tmp_path).episodes
    assert (helped.outcome, helped.success, given_up.outcome) == (Outcome.ASSISTED, True, Outcome.STOPPED)
    assert helped.actions[:, 0].tolist() == [*range(20, 20 + allowed), 19 + allowed, 15]
    assert helped.alarms[0].action == (POSE + allowed).tolist()


def test_with_no_guard_a_nan_still_pauses_and_only_untouched_attempts_are_labels(tmp_path):
    attempts = Attempts(None, SO101, TASKS[0], tmp_path, 30)
    for interfere in (lambda: None, attempts.hand_back, lambda: attempts.correct(POSE)):
        assert all(admitted(attempts, 3))
        interfere()
        attempts.end(True)
    assert not attempts.admit(POSE * np.nan, POSE)
    attempts.close()
    data = read_episodes(tmp_path)
    assert [episode.outcome.value for episode in data.episodes] == [
        "success",
        "assisted",
        "assisted",
        "stopped",
    ]
    assert data.labelled() == data.episodes[:1]


def test_the_space_must_fit_the_robot():
    assert space_for_robot(SO_NAMES, POSE, "so_follower", None) == SO101
    with pytest.raises(InputError, match=r"strategy\.space"):
        space_for_robot(SO_NAMES, POSE, "my_arm", None)
    for other in (LIBERO, ActionSpace(SO_NAMES, absolute=False), ActionSpace(SO_NAMES[::-1], absolute=True)):
        with pytest.raises(InputError, match="in that order"):
            space_for_robot(SO_NAMES, POSE, "so_follower", other)
