import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vla_guard import Guard
from vla_guard.gym import GuardWrapper
from vla_guard.scoring import TimerScorer

PUSH = np.ones(1, dtype=np.float32)


def guarded():
    return GuardWrapper(gymnasium.make("MountainCarContinuous-v0"), Guard(TimerScorer(), 2), task="climb")


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_it_passes_gymnasiums_checks():
    check_env(guarded(), skip_render_check=True)


def test_an_alarm_truncates_without_executing_the_action():
    env = guarded()
    env.reset(seed=0)
    first, second, third = (env.step(PUSH) for _ in range(3))
    assert [step[2:4] for step in (first, second, third)] == [(False, False), (False, False), (False, True)]
    assert third[4]["verdict"].alarm
    np.testing.assert_allclose(env.unwrapped.state, second[0])
    assert not env.reset()[1]["verdict"].alarm


def test_the_first_action_after_the_users_own_reset_or_resume_is_judged():
    env = guarded()
    env.reset()
    env.guard.reset("descend")
    assert env.step(PUSH)[4]["verdict"].step == 0
    env.guard.resume()
    assert env.step(PUSH * np.nan)[3]


def test_an_action_that_the_policy_had_judged_is_not_judged_twice():
    env = guarded()
    env.reset(options={"task": "descend"})
    env.guard.update(action=PUSH)
    assert (env.step(PUSH)[4]["verdict"].step, env.guard.task) == (0, "descend")
