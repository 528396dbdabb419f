"""Alarms, episode boundaries and handoff on the server, on a fake clock and with no wire or model."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from vla_guard import LIBERO, ActionSpace, Guard, InputError, SetupError, calibrate, read_episodes
from vla_guard.core.provenance import Provenance
from vla_guard.core.step import read_chunk
from vla_guard.episodes import Outcome
from vla_guard.episodes.episode_file import read_episode
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.handoff import Command, Request
from vla_guard.scoring import Scorer, TimerScorer
from vla_guard.serve import Robots, Settings
from vla_guard.serve.answers import ActionRequest, Caller, PassOn, PolicyAnswer, Refuse, Replace, RequestError
from vla_guard.serve.restart import StateFile

TASK, OTHER_TASK = "put the cup on the plate", "open the drawer"
UNNAMED, NAMED = Caller("10.0.0.1"), Caller("10.0.0.2", "left")
GRASP, RELEASE, WILD = [0.1] * 6 + [1.0], [0.1] * 6 + [-1.0], [0.9] * 6 + [1.0]
HOLD = [0.0] * 6 + [1.0]
JOINTS = ActionSpace(
    ["pan", "lift", "jaw"], absolute=True, grippers={"jaw": (100, 0)}, feedback="joints", speeds=[0.5, 0.5]
)


class Size(Scorer):
    """The first axis of the latest action, so that a test chooses when to alarm."""

    def reset(self):
        pass

    def advance(self, action, entropy):
        self.is_resting = not any(action[:-1])
        return abs(action[0])

    def is_finished(self):
        return self.is_resting


class Rig:
    """A server's robots, asked every 0.2 s."""

    def __init__(self, guard=None, on_alarm=None, record=None, space=LIBERO, state_file=None, **options):
        self.now, self.asked = 0.0, 0
        how = Settings(guard, on_alarm, space, hold_period=0, **options)
        self.robots = Robots(how, record, state_file=state_file, clock=lambda: self.now)

    async def request(self, action=GRASP, caller=UNNAMED, task=TASK, count=1, meanwhile=None, **signals):
        async def ask_policy():
            self.asked += 1
            await asyncio.sleep(0)
            if meanwhile:
                meanwhile()
            return PolicyAnswer(read_chunk([action] * count, count, None, {}), "the policy's reply")

        async def has_left():
            return False

        def picture():
            return np.zeros((8, 8, 3), np.uint8)

        self.now += 0.2
        return await self.robots.act(
            ActionRequest(caller, task, signals, picture, ask_policy, has_left, count)
        )

    def act(self, *arguments, **options):
        return asyncio.run(self.request(*arguments, **options))

    def kinds(self, steps, *arguments, **options):
        return [type(self.act(*arguments, **options)) for _ in range(steps)]

    def outcome(self, success, caller=UNNAMED):
        return asyncio.run(self.robots.outcome(caller, success))

    def reset(self, caller=UNNAMED):
        return asyncio.run(self.robots.next_episode(self.robots.robot(caller.robot)))

    def mark(self, success, caller=UNNAMED):
        asyncio.run(self.robots.end_attempt(self.robots.robot(caller.robot), success))

    def command(self, request, motion=None, grip=None, caller=UNNAMED):
        """A person asks for `request` once, and steers so until the next command."""
        requests = iter([request])
        self.robots.robot(caller.robot).board.poll = lambda _: Command(next(requests, None), motion, grip)


@pytest.fixture
def folder(tmp_path):
    with RunFolder(tmp_path / "run", {}) as folder:
        yield folder


def recorded(folder):
    episodes = read_episodes(folder.path).episodes
    return sorted((len(episode), episode.outcome.value, episode.success) for episode in episodes)


CALLERS = st.sampled_from([UNNAMED, NAMED, Caller("10.0.0.1", "named by its URL")])
TASKS = st.sampled_from([TASK, TASK.upper() + ".", OTHER_TASK, "wipe the table"])


class AnAlarmStays(RuleBasedStateMachine):
    """The model: of several arms, one that has alarmed is locked until it is reset or handed back."""

    def __init__(self):
        super().__init__()
        self.locked = set()
        self.temporary = tempfile.TemporaryDirectory()

    def teardown(self):
        for caller in list(self.locked):
            self.request(caller, OTHER_TASK, GRASP, 1, 1, False)
        self.temporary.cleanup()

    @initialize(on_alarm=st.sampled_from(["stop", "handoff"]), gap=st.sampled_from([None, 30]), first=CALLERS)
    def start_with_one_alarmed(self, on_alarm, gap, first):
        self.rig = Rig(
            Guard(Size(), 0.5), on_alarm, RunFolder(Path(self.temporary.name), {}), episode_gap=gap
        )
        for action in (GRASP, WILD):
            self.request(first, TASK, action, 1, 1, False)

    @rule(
        caller=CALLERS,
        task=TASKS,
        action=st.sampled_from([GRASP, RELEASE, WILD, [np.nan] * 7]),
        count=st.sampled_from([1, 4]),
        times=st.sampled_from([1, 5]),
        moved=st.booleans(),
    )
    def request(self, caller, task, action, count, times, moved):
        # A named robot may come back from another address.
        source = caller._replace(address="10.9.9.9") if moved and caller.name else caller
        for _ in range(times):
            asked = self.rig.asked
            answer = self.rig.act(action, source, task, count)
            if caller in self.locked:
                assert self.rig.asked == asked and not isinstance(answer, PassOn)
                assert isinstance(answer, Refuse) or not answer.actions[:, :6].any()
            elif self.rig.asked > asked and action not in (GRASP, RELEASE):
                assert not isinstance(answer, PassOn)
                self.locked.add(caller)

    @rule(seconds=st.sampled_from([4, 31, 61, 601, 1e6]))
    def wait(self, seconds):
        self.rig.now += seconds

    @rule(caller=CALLERS, success=st.booleans(), on_the_page=st.booleans())
    def give_an_outcome(self, caller, success, on_the_page):
        with contextlib.suppress(RequestError):
            (self.rig.mark if on_the_page else self.rig.outcome)(success, caller)

    @rule(caller=CALLERS)
    def reset(self, caller):
        self.rig.reset(caller)
        self.locked.discard(caller)

    @rule(caller=CALLERS, request=st.sampled_from(Request))
    def use_the_page(self, caller, request):
        robot = self.rig.robots.robot(caller.robot)
        if request is Request.HAND_BACK:
            self.locked.discard(caller)
        self.rig.command(request, caller=caller)
        self.rig.robots.heed_page(robot)
        self.rig.command(None, caller=caller)


TestAnAlarmStays = AnAlarmStays.TestCase
TestAnAlarmStays.settings = settings(max_examples=100, stateful_step_count=30)


def test_a_full_server_forgets_no_alarm(monkeypatch):
    monkeypatch.setattr("vla_guard.serve.robots.MAX_ROBOTS", 2)
    rig = Rig(Guard(Size(), 0.5))
    rig.act(WILD)
    for name in "abc":
        assert rig.kinds(1, GRASP, Caller("", name)) == [PassOn]
        rig.reset(Caller("", name))
    assert rig.kinds(1) + rig.kinds(1, GRASP, NAMED) == [Refuse, PassOn]
    with pytest.raises(RequestError, match="limit"):
        rig.act(GRASP, Caller("", "d"))


def test_a_second_unnamed_client_is_refused_and_the_first_is_not_held_by_its_grip():
    rig = Rig(Guard(Size(), 0.5), "handoff")

    async def both():
        return await asyncio.gather(rig.request(), rig.request(RELEASE), return_exceptions=True)

    first, second = asyncio.run(both())
    assert isinstance(first, PassOn) and "name it" in str(second)
    assert rig.kinds(1) + rig.kinds(1, WILD) == [PassOn, Refuse]


def test_two_unnamed_arms_that_take_turns_never_get_each_others_target():
    rig = Rig(Guard(TimerScorer(), 4), "handoff", space=JOINTS)
    for pose in ([10, 10, 100], [-50, 20, 100]) * 5:
        answer = rig.act(pose, joints=pose)
        assert not isinstance(answer, Replace) or answer.actions.tolist() == [pose]


def test_a_refusal_names_the_reset_that_ends_it():
    rig = Rig(Guard(Size(), 0.5))
    rig.act(WILD)
    body = json.loads(re.search(r"/reset with (\{.*?\})", rig.act(task=OTHER_TASK).message)[1])
    assert rig.reset(Caller("another machine", body["robot"]))
    assert rig.kinds(1, task=OTHER_TASK) == [PassOn]


def test_a_policy_that_raises_made_no_step_and_shows_as_trouble():
    rig = Rig(Guard(TimerScorer(), 2))
    with pytest.raises(ConnectionError):
        rig.act(meanwhile=Mock(side_effect=ConnectionError))
    assert "ConnectionError" in rig.robots.robot(UNNAMED.robot).trouble
    assert rig.kinds(3) == [PassOn, PassOn, Refuse]
    assert rig.robots.robot(UNNAMED.robot).trouble is None


def test_a_pause_that_comes_while_the_policy_works_withholds_its_action():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act()
    assert rig.act(meanwhile=lambda: rig.command(Request.PAUSE)).actions.tolist() == [HOLD]


@pytest.mark.parametrize("silence", [3.5, 31, 1e6])
@pytest.mark.parametrize("caller", [UNNAMED, NAMED])
def test_silence_means_nothing(caller, silence):
    rig, kinds = Rig(Guard(TimerScorer(), 5)), []
    for _ in range(3):
        kinds += rig.kinds(2, GRASP, caller)
        rig.now += silence
    assert kinds == [PassOn] * 5 + [Refuse]


def test_every_real_failure_alarms_through_a_stall_every_twenty_steps(real_episodes):
    rig, caught = Rig(calibrate(real_episodes.without_signals()).guard), 0
    for episode in [episode for episode in real_episodes.episodes if not episode.success]:
        rig.reset()
        for step, action in enumerate(episode.actions):
            rig.now += 3.5 * (step % 20 == 0)
            if isinstance(rig.act(action, task=episode.task), Refuse):
                caught += 1
                break
    assert caught == 34


def test_with_an_episode_gap_a_silence_ends_the_attempt(folder):
    rig = Rig(Guard(TimerScorer(), 20), record=folder, episode_gap=2)
    for _ in range(3):
        assert rig.kinds(15) == [PassOn] * 15
        rig.now += 2.5
    assert rig.kinds(21) == [PassOn] * 20 + [Refuse]
    assert recorded(folder) == [*[(15, "unlabelled", None)] * 3, (20, "stopped", None)]


def test_instructions_that_keep_coming_back_do_not_keep_a_robot_from_alarming():
    rig = Rig(Guard(TimerScorer(), 10))
    kinds = [rig.kinds(1, task=task)[0] for task in (TASK, OTHER_TASK) * 6]
    assert kinds == [PassOn] * 11 + [Refuse]


def test_a_record_never_mixes_two_instructions(folder):
    rig = Rig(record=folder)
    for steps, task in ((2, TASK), (3, OTHER_TASK), (4, TASK)):
        rig.kinds(steps, task=task)
    assert rig.outcome(True).task == TASK
    assert recorded(folder) == [(2, "unlabelled", None), (3, "unlabelled", None), (4, "success", True)]


def test_an_outcome_for_an_attempt_with_no_step_does_not_label_the_one_before(folder):
    rig = Rig(record=folder)
    rig.act(), rig.reset()
    with pytest.raises(ConnectionError):
        rig.act(meanwhile=Mock(side_effect=ConnectionError))
    with pytest.raises(RequestError, match="no attempt"):
        rig.outcome(False)


def test_a_correction_after_a_finished_attempt_is_kept(folder):
    rig = Rig(Guard(Size(), 0.5), "handoff", folder, end_when_finished=True)
    rig.act(HOLD), rig.act(WILD)
    rig.command(Request.TAKE_OVER, [0.1] * 6)
    rig.kinds(3), rig.reset()
    assert recorded(folder) == [(1, "unlabelled", None), (3, "assisted", None)]


def test_a_grip_that_is_not_measured_is_not_repeated_after_a_silence():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    assert rig.kinds(1) + rig.kinds(1, WILD) == [PassOn, Replace]
    rig.now += 4
    assert rig.kinds(1) == [Refuse]


def test_noise_does_not_make_a_homed_jaw_look_as_if_it_were_closing():
    rig = Rig(Guard(TimerScorer(), 1), "handoff", space=JOINTS)
    rig.act([0, 0, 0], joints=[0, 0, 99.0])
    assert rig.kinds(1, [0, 0, 0], joints=[0, 0, 98.9]) == [Refuse]


def test_an_instruction_whose_attempt_has_its_outcome_begins_another(folder):
    rig = Rig(record=folder)
    rig.kinds(3), rig.kinds(4, task=OTHER_TASK)
    (first,) = rig.robots.attempts.recent
    asyncio.run(rig.robots.mark(first, True))
    rig.kinds(5)
    rig.outcome(False)
    assert recorded(folder) == [(3, "success", True), (4, "unlabelled", None), (5, "failure", False)]


@pytest.mark.parametrize("caller", [UNNAMED, NAMED])
def test_a_late_outcome_loses_nothing_even_after_a_reset(folder, caller):
    rig = Rig(record=folder)
    rig.kinds(5, GRASP, caller)
    rig.now += 5000
    rig.reset(caller)
    rig.outcome(False, caller)
    assert recorded(folder) == [(5, "failure", False)]


def test_a_mark_can_be_corrected_and_keeps_the_frames(folder):
    rig = Rig(record=folder, frames=True)
    rig.kinds(2)
    name = rig.outcome(True).name
    for label, outcome in ((False, "failure"), (None, "unlabelled")):
        asyncio.run(rig.robots.mark(name, label))
        assert recorded(folder) == [(2, outcome, label)]
    assert all(read_episode(folder.path / "episodes" / f"{name}.parquet", frames=True).frames)


def test_after_a_full_disk_an_outcome_is_kept_as_marked(folder, monkeypatch):
    rig = Rig(record=folder)
    rig.kinds(5)
    with monkeypatch.context() as disk, pytest.raises(RequestError, match="No space left"):
        disk.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
        rig.outcome(True)
    rig.outcome(True)
    assert recorded(folder) == [(5, "success", True)] and rig.robots.attempts.problem is None


def test_a_folder_refuses_another_guard(folder):
    rig = Rig(Guard(TimerScorer(), 5), record=folder)
    rig.act()
    rig.outcome(True)
    Rig(Guard(TimerScorer(), 5), record=folder)
    with pytest.raises(InputError, match="another guard"):
        Rig(Guard(TimerScorer(), 6), record=folder)


def test_a_mark_on_the_page_ends_the_recording_of_a_loop_that_runs_on(folder):
    rig = Rig(Guard(TimerScorer(), 8), "log", folder)
    for steps in (4, 6):
        rig.kinds(steps)
        rig.mark(True)
        assert rig.kinds(9) == [PassOn] * 9
        rig.reset()
    assert sorted(map(len, read_episodes(folder.path).labelled())) == [4, 6]


@pytest.mark.parametrize(("ends", "steps"), [(False, 6), (True, 4)])
def test_an_attempt_can_end_where_it_is_finished(folder, ends, steps):
    rig = Rig(Guard(Size(), 0.5), record=folder, end_when_finished=ends)
    assert rig.kinds(3) + rig.kinds(3, HOLD) == [PassOn] * 6
    rig.outcome(True)
    assert recorded(folder) == [(steps, "success", True)]


def test_a_marked_robot_is_held_where_it_is_measured_until_its_next_episode():
    rig = Rig(Guard(TimerScorer(), 99), "handoff", space=JOINTS)
    rig.kinds(3, [12, -85, 100], joints=[12, -85, 100])
    rig.mark(True)
    for _ in range(2):
        rig.now += 100
        assert rig.act([40, 0, 0], joints=[0, 0, 100]).actions.tolist() == [[0, 0, 100]]
    rig.reset()
    assert rig.act([0, 0, 0], joints=[0, 0, 100]).verdict.step == 0


def test_a_marked_robot_whose_grip_is_not_measured_gets_no_action():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act()
    rig.mark(True)
    assert rig.kinds(1) == [Refuse]


def test_success_after_a_stop_is_stored_as_both(folder):
    rig = Rig(Guard(TimerScorer(), 2), record=folder)
    rig.kinds(3)
    rig.mark(True)
    assert recorded(folder) == [(2, "stopped", True)] and rig.kinds(1) == [Refuse]


def test_hold_then_the_person_then_the_policy(folder):
    rig = Rig(Guard(Size(), 0.5), "handoff", folder)
    rig.act()
    assert rig.act(WILD).actions.tolist() == [HOLD]
    rig.command(Request.TAKE_OVER, [0, 0, 0.4, 0, 0, 0], "open")
    assert rig.act().actions.tolist() == [[0, 0, 0.4, 0, 0, 0, -1]]
    rig.command(Request.HAND_BACK)
    assert rig.act().reply == "the policy's reply"
    rig.mark(True)
    (episode,) = read_episodes(folder.path).episodes
    assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
    assert (episode.intervention.tolist(), episode.waiting.tolist()) == ([0, 1, 1, 0], [0, 1, 0, 0])


@pytest.mark.parametrize("begin_again", [Rig.reset, lambda rig: None], ids=["reset", "new instruction"])
def test_a_fault_at_an_episodes_first_step_drops_nothing(begin_again):
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act(GRASP)
    begin_again(rig)
    assert rig.kinds(1, [np.nan] * 7, task=OTHER_TASK) == [Refuse]


def test_a_long_chunk_carries_only_a_little_of_the_persons_motion():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act(count=50)
    assert rig.act(WILD, count=50).actions.tolist() == [HOLD] * 50
    assert rig.robots.robot(UNNAMED.robot).board.motion_scale == pytest.approx(5 / 50)


def test_a_held_arm_may_sag_but_one_that_was_homed_gets_no_action():
    rig = Rig(Guard(TimerScorer(), 3), "handoff", space=JOINTS)
    rig.kinds(3, [12, -85, 0], joints=[12, -85, 25])
    for lift in (-85, -86, -86):
        assert rig.act([40, -85, 0], joints=[12, lift, 25]).actions.tolist() == [[12, -85, 0]]
    assert "client has moved it" in rig.act(joints=[0, 0, 25]).message


def test_targets_with_no_measurement_are_not_held():
    rig = Rig(Guard(TimerScorer(), 3), "handoff", space=JOINTS)
    assert rig.kinds(4, [12, -85, 0]) == [PassOn] * 3 + [Refuse]


def test_actions_in_other_units_end_the_episode(real_episodes):
    rig = Rig(calibrate(real_episodes, method="timer").guard, "handoff")
    rig.act(task=real_episodes.episodes[0].task)
    answer = rig.act([50.0] * 6 + [1], task=real_episodes.episodes[0].task)
    assert "not as calibrated" in answer.message


def test_nobody_answered_is_an_ending_and_a_refusal():
    rig = Rig(Guard(Size(), 0.5), "handoff", operator_timeout=1)
    rig.act()
    assert rig.kinds(8, WILD)[::7] == [Replace, Refuse]
    assert "nobody answered" in rig.act().message


@pytest.mark.parametrize("end", [Rig.reset, lambda rig: asyncio.run(rig.robots.close())])
def test_a_persons_steps_are_kept_without_an_outcome(folder, end):
    rig = Rig(Guard(Size(), 0.5), "handoff", folder)
    rig.act(), rig.act(WILD)
    rig.command(Request.TAKE_OVER)
    rig.kinds(2)
    end(rig)
    assert recorded(folder) == [(4, "assisted", None)]


def test_a_restart_keeps_a_stopped_robot_stopped_until_its_reset(tmp_path):
    def restarted():
        return Rig(Guard(Size(), 0.5), state_file=StateFile(tmp_path / "state.json"))

    restarted().act(WILD)
    rig = restarted()
    assert "above its threshold" in rig.act().message and rig.kinds(1, GRASP, NAMED) == [PassOn]
    rig.reset()
    assert restarted().kinds(1) == [PassOn]
    assert (tmp_path / "state.json").stat().st_mode & 0o077 == 0
    (tmp_path / "state.json").write_text("{")
    with pytest.raises(SetupError, match="damaged"):
        restarted()


@pytest.mark.parametrize(
    ("space", "missing"), [(None, "holds this arm"), (ActionSpace(["x"], absolute=False), "speeds")]
)
def test_handoff_guesses_no_hold_and_no_speed(space, missing):
    with pytest.raises(InputError, match=missing):
        Rig(Guard(Size(), 0.5), "handoff", space=space)


def test_the_robots_half_needs_no_model_or_simulator():
    code = "import sys, vla_guard.serve; assert not {'torch', 'mujoco', 'joblib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_long_run_of_false_alarms_is_said():
    provenance = Provenance(dof=7, successes=100, failures=20, method="size", false_alarms=0.05)
    rig = Rig(Guard(Size(), 0.5, provenance=provenance), "log")
    for _ in range(30):
        rig.act(WILD)
        rig.mark(True)
        rig.reset()
    assert rig.robots.attempts.drift.notice
