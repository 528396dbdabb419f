import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from vla_guard import Guard, InputError, Recorder, read_episodes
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


def test_environments_that_share_a_guard_each_have_their_actions_judged():
    guard = Guard(TimerScorer(), 3)
    first, second = (GuardWrapper(gymnasium.make("MountainCarContinuous-v0"), guard) for _ in range(2))
    first.reset(), second.reset()
    assert not first.step(PUSH)[3]
    assert second.step(PUSH * np.nan)[3] and np.isfinite(second.unwrapped.state).all()
    second.reset()
    assert [first.step(PUSH)[3] for _ in range(3)] == [False, False, True]


def test_a_shared_guards_verdict_is_not_taken_by_the_wrong_environment():
    guard = Guard(TimerScorer(), 3)
    first, second = (GuardWrapper(gymnasium.make("MountainCarContinuous-v0"), guard) for _ in range(2))
    first.reset(), second.reset()
    guard.update(PUSH, fault="the model never saw the image")
    with pytest.raises(InputError, match="another environment"):
        second.step(PUSH)


@pytest.mark.parametrize("replacement", [PUSH * np.nan, -PUSH])
def test_an_action_replaced_after_it_was_judged_is_not_executed(replacement):
    env = guarded()
    start, _ = env.reset(seed=0)
    env.guard.update(action=PUSH)
    *_, truncated, info = env.step(replacement)
    assert truncated and info["verdict"].reason.startswith("fault:")
    np.testing.assert_allclose(env.unwrapped.state, start)


def test_signals_come_from_the_observation_and_are_recorded(tmp_path):
    with Recorder(tmp_path) as recorder:
        car = gymnasium.make("MountainCarContinuous-v0")
        env = GuardWrapper(
            car, Guard(TimerScorer(), 2), signals=lambda seen: {"car": seen}, recorder=recorder
        )
        recorder.start("climb")
        seen = [env.reset(seed=0)[0], *(env.step(PUSH)[0] for _ in range(3))]
        episode = recorder.end(success=False)
    assert episode.outcome.value == "stopped"
    np.testing.assert_array_equal(episode.signals["car"], seen[:2])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_autoreset_keeps_the_task_and_each_episodes_label(tmp_path, mode):
    with Recorder(tmp_path) as recorder:
        car = gymnasium.make("MountainCarContinuous-v0", max_episode_steps=3)
        env = GuardWrapper(car, Guard(TimerScorer(), 99), recorder=recorder)
        envs = SyncVectorEnv([lambda: env], autoreset_mode=mode)
        envs.reset(options={"task": "climb"})
        for success in (True, False, True):
            while not envs.step(PUSH[None])[3][0]:
                pass
            recorder.end(success)
    episodes = read_episodes(tmp_path).episodes
    assert [(e.task, e.success, len(e)) for e in episodes] == [("climb", s, 3) for s in (True, False, True)]


def test_one_recorder_for_two_environments_is_refused(tmp_path):
    with Recorder(tmp_path) as recorder:
        first, second = (
            GuardWrapper(gymnasium.make("Pendulum-v1"), Guard(TimerScorer(), 9), recorder=recorder)
            for _ in range(2)
        )
        first.reset()
        with pytest.raises(InputError, match="using this recorder"):
            second.reset()
