"""Alarms, episode boundaries and handoff on the server, on a fake clock and with no wire or model."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from vla_guard import ActionSpace, Guard, InputError, read_episodes
from vla_guard.core.provenance import Provenance
from vla_guard.core.space import BRIDGE, LIBERO
from vla_guard.core.step import read_step
from vla_guard.episodes import Outcome
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.scoring import Scorer, TimerScorer
from vla_guard.serve import Caller, PassOn, Proposal, Refuse, Replace, RequestError, Robots, Settings

TASK, OTHER_TASK = "put the cup on the plate", "open the drawer"
UNNAMED, NAMED = Caller("10.0.0.1"), Caller("10.0.0.2", "left", resets=True)
GRASP, RELEASE, WILD = [0.1] * 6 + [1.0], [0.1] * 6 + [-1.0], [0.9] * 6 + [1.0]
HOLD = [0.0] * 6 + [1.0]
JOINTS = ActionSpace(["pan", "lift", "jaw"], absolute=True, grippers={"jaw": (100, 0)}, speeds=[2, 3])


class Size(Scorer):
    """The first axis of the latest action, so that a test chooses when to alarm."""

    def reset(self):
        pass

    def advance(self, action, entropy):
        return abs(action[0])


class Rig:
    """A server's robots, asked every 0.2 s."""

    def __init__(self, guard=None, on_alarm=None, record=None, space=LIBERO, **options):
        self.now, self.asked = 0.0, 0
        how = Settings(guard, on_alarm, space, hold_period=0, **options)
        self.robots = Robots(how, record, clock=lambda: self.now)

    async def request(self, action=GRASP, caller=UNNAMED, task=TASK, count=1, **options):
        async def ask_policy():
            self.asked += 1
            await asyncio.sleep(0)
            return Proposal([read_step(action)] * count, "the policy's reply")

        self.now += 0.2
        return await self.robots.act(caller, task, None, {}, ask_policy, count=count, **options)

    def act(self, *arguments, **options):
        return asyncio.run(self.request(*arguments, **options))

    def kinds(self, steps, *arguments, **options):
        return [type(self.act(*arguments, **options)) for _ in range(steps)]

    def outcome(self, success, caller=UNNAMED, **options):
        return asyncio.run(self.robots.outcome(caller, success, **options))

    def reset(self, caller=UNNAMED, task=None):
        return asyncio.run(self.robots.reset(caller, task))

    def press(self, robot=0, **message):
        """What a page's link does with a message."""
        key, board = list(self.robots.boards().items())[robot]
        board.receive("page", message)
        if not message.keys() & {"motion", "grip"}:
            asyncio.run(self.robots.attend(key, "page", message))


@pytest.fixture
def folder(tmp_path):
    with RunFolder(tmp_path / "run", {}) as folder:
        yield folder


def recorded(folder):
    return read_episodes(folder.path).episodes


CALLERS = st.sampled_from([UNNAMED, NAMED, Caller("10.0.0.1", "named by its URL")])
TASKS = st.sampled_from([TASK, TASK.upper() + ".", OTHER_TASK, "wipe the table"])


class AnAlarmStays(RuleBasedStateMachine):
    """The model: an arm that has alarmed is locked until it is reset or handed back."""

    def __init__(self):
        super().__init__()
        self.locked = set()
        self.temporary = tempfile.TemporaryDirectory()

    def teardown(self):
        for caller in list(self.locked):
            self.request(caller, OTHER_TASK, GRASP, 1, 1, False)
        self.temporary.cleanup()

    @initialize(on_alarm=st.sampled_from(["stop", "handoff"]), first=CALLERS)
    def start_with_one_alarmed(self, on_alarm, first):
        self.rig = Rig(Guard(Size(), 0.5), on_alarm, RunFolder(Path(self.temporary.name), {}))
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

    @rule(caller=CALLERS, success=st.booleans(), first_step=st.sampled_from([None, 0]))
    def report_an_outcome(self, caller, success, first_step):
        with contextlib.suppress(RequestError):
            self.rig.outcome(success, caller, first_step=first_step)

    @rule(caller=CALLERS)
    def reset(self, caller):
        with contextlib.suppress(RequestError):
            self.rig.reset(caller)
            self.locked.discard(caller)

    @rule(
        robot=st.integers(0, 3),
        message=st.sampled_from(
            [{"request": request} for request in ("pause", "take_over", "abort", "hand_back")]
            + [{"success": True}, {"success": False, "from_step": 0}, None]
        ),
    )
    def use_the_page(self, robot, message):
        boards = list(self.rig.robots.boards().values())
        if robot >= len(boards):
            return
        if message is None:
            boards[robot].leave("page")
            return
        if message.get("request") == "hand_back":
            self.locked -= {
                caller for caller in self.locked if (caller.name or caller.address) == boards[robot].name
            }
        self.rig.press(robot, **message)


TestAnAlarmStays = AnAlarmStays.TestCase
TestAnAlarmStays.settings = settings(max_examples=150, stateful_step_count=30)


def test_a_full_server_forgets_no_alarm(monkeypatch):
    monkeypatch.setattr("vla_guard.serve.robots.MAX_ROBOTS", 2)
    rig = Rig(Guard(Size(), 0.5))
    rig.act(WILD)
    for name in "abc":
        rig.now += 1000
        assert rig.kinds(1, GRASP, Caller("", name)) == [PassOn]
    assert rig.kinds(1) == [Refuse]
    with pytest.raises(RequestError, match="limit"):
        rig.act(GRASP, Caller("", "d"))


def test_unnamed_clients_that_ask_at_the_same_moment_are_two_robots():
    rig = Rig(Guard(Size(), 0.5))

    async def both():
        await asyncio.gather(rig.request(), rig.request(task=OTHER_TASK))

    asyncio.run(both())
    asyncio.run(both())
    assert rig.kinds(1, WILD) + rig.kinds(1, task=OTHER_TASK) == [Refuse, PassOn]
    assert rig.kinds(1, task="a third task") == [Refuse]


def test_a_refusal_names_the_reset_that_ends_it():
    rig = Rig(Guard(Size(), 0.5))
    rig.act(WILD)
    body = json.loads(re.search(r"/reset with (\{.*?\})", rig.act(task=OTHER_TASK).message)[1])
    assert rig.reset(task=body["instruction"])
    assert rig.kinds(1, task=OTHER_TASK) == [PassOn]


def test_a_policy_that_raises_made_no_step():
    rig = Rig(Guard(TimerScorer(), 2))

    async def broken():
        raise ConnectionError

    with pytest.raises(ConnectionError):
        asyncio.run(rig.robots.act(UNNAMED, TASK, None, {}, broken))
    assert rig.kinds(3) == [PassOn, PassOn, Refuse]


@pytest.mark.parametrize("silence", [10, 31, 700])
def test_a_second_attempt_is_not_judged_as_the_first_ones_tail(silence):
    rig = Rig(Guard(TimerScorer(), 20))
    for _ in range(12):
        assert rig.kinds(15) == [PassOn] * 15
        rig.now += silence
    assert rig.kinds(21) == [PassOn] * 20 + [Refuse]


class Elsewhere(Scorer):
    """Like a path score: high if an episode begins with a closed hand, as one read from its middle does."""

    def reset(self):
        self.first = None

    def advance(self, action, entropy):
        self.first = self.first or action[-1]
        return self.first


def test_a_paused_attempt_is_not_judged_as_a_new_one():
    rig = Rig(Guard(Elsewhere(), 0))
    rig.kinds(5, RELEASE)
    rig.now += 31
    assert rig.kinds(5, GRASP) == [PassOn] * 5


def test_a_slow_client_does_not_slip_past_the_guard():
    rig, kinds = Rig(Guard(TimerScorer(), 5)), []
    for _ in range(6):
        kinds += rig.kinds(1)
        rig.now += 8
    assert kinds == [PassOn] * 5 + [Refuse]


@pytest.mark.parametrize(("first_step", "steps"), [(0, 7), (5, 2)])
@pytest.mark.parametrize("silence", [10, 31])
def test_an_outcome_after_a_pause_must_say_where_the_attempt_began(folder, silence, first_step, steps):
    rig = Rig(record=folder)
    rig.kinds(5, RELEASE)
    rig.now += silence
    rig.kinds(2, GRASP)
    with pytest.raises(RequestError, match=r'"from_step": 0 .* "from_step": 5 '):
        rig.outcome(True)
    with pytest.raises(RequestError):
        rig.outcome(True, first_step=3)
    rig.outcome(True, first_step=first_step)
    (episode,) = recorded(folder)
    assert episode.actions.tolist() == ([RELEASE] * 5 + [GRASP] * 2)[-steps:]


def test_a_client_that_resets_may_pause(folder):
    rig = Rig(record=folder)
    rig.kinds(5, GRASP, NAMED)
    rig.now += 31
    rig.act(GRASP, NAMED)
    assert len(rig.outcome(True, NAMED)) == 6


@pytest.mark.parametrize("caller", [UNNAMED, NAMED])
def test_a_late_outcome_loses_nothing(folder, caller):
    rig = Rig(record=folder)
    rig.kinds(5, GRASP, caller)
    rig.now += 5000
    rig.outcome(False, caller)
    assert [(len(episode), episode.outcome) for episode in recorded(folder)] == [(5, Outcome.FAILURE)]


def test_coming_back_to_an_instruction_does_not_join_two_attempts(folder):
    rig = Rig(record=folder)
    for task in (TASK, OTHER_TASK, TASK):
        rig.kinds(5, task=task)
    with pytest.raises(RequestError, match="more than one attempt"):
        rig.outcome(True, instruction=TASK)


def test_a_loop_that_runs_on_is_told_so():
    rig = Rig(Guard(TimerScorer(), 6))
    rig.kinds(3, GRASP)
    rig.kinds(3, RELEASE)
    assert "run on since the gripper let go at step 3" in rig.act(RELEASE).message
    rig.reset()
    rig.kinds(6, GRASP)
    assert "run on" not in rig.act(GRASP).message


def test_a_mark_on_the_page_ends_the_recording_of_a_loop_that_runs_on(folder):
    rig = Rig(record=folder)
    for steps in (4, 6):
        rig.kinds(steps)
        rig.press(success=True)
        assert rig.kinds(9) == [PassOn] * 9
        rig.now += 10
    assert sorted(map(len, read_episodes(folder.path).labelled())) == [4, 6]


def test_a_marked_robot_waits_for_its_next_episode():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act()
    rig.press(success=True)
    rig.now += 100
    assert rig.act().actions.tolist() == [HOLD]
    rig.press(next=True)
    assert rig.act().verdict.step == 0


def test_hold_then_the_person_then_the_policy(folder):
    rig = Rig(Guard(Size(), 0.5), "handoff", folder)
    rig.act()
    assert rig.act(WILD, client_space=BRIDGE).actions.tolist() == [[0] * 7]
    rig.press(request="take_over")
    rig.press(motion=[0, 0, 1, 0, 0, 0])
    rig.press(grip="gripper")
    assert rig.act(client_space=BRIDGE).actions.tolist() == [[0, 0, 0.4, 0, 0, 0, 1]]
    rig.press(request="hand_back")
    assert rig.act().reply == "the policy's reply"
    rig.press(success=True)
    (episode,) = recorded(folder)
    assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
    assert (episode.intervention.tolist(), episode.waiting.tolist()) == ([0, 1, 1, 0], [0, 1, 0, 0])


@pytest.mark.parametrize("caller", [UNNAMED, NAMED])
def test_an_alarm_at_a_new_instructions_first_step_drops_nothing(caller):
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act(GRASP, caller)
    assert rig.act(WILD, caller, OTHER_TASK).actions.tolist() == [HOLD]


def test_a_long_chunk_carries_only_a_little_of_the_persons_motion():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.act(count=50)
    assert rig.act(WILD, count=50).actions.tolist() == [HOLD] * 50
    rig.press(request="take_over")
    rig.press(motion=[1, 0, 0, 0, 0, 0])
    assert rig.act(count=50).actions[:, 0].sum() == pytest.approx(5 * 0.4)


def test_a_target_is_not_held_once_the_client_may_have_moved_the_arm():
    rig = Rig(Guard(Size(), 5), "handoff", space=JOINTS)
    rig.kinds(3, [12, -85, 22])
    assert rig.act([40, -85, 22]).actions.tolist() == [[12, -85, 22]]
    rig.now += 10
    assert "no target to hold" in rig.act([0, 0, 0]).message


def test_nobody_answered_is_an_ending_and_a_refusal():
    rig = Rig(Guard(Size(), 0.5), "handoff", operator_timeout=1)
    assert rig.kinds(8, WILD)[::7] == [Replace, Refuse]
    assert "nobody answered" in rig.act().message


@pytest.mark.parametrize("end", [lambda rig: rig.reset(), lambda rig: asyncio.run(rig.robots.close())])
def test_a_persons_steps_are_kept_without_an_outcome(folder, end):
    rig = Rig(Guard(Size(), 0.5), "handoff", folder)
    rig.act(WILD)
    rig.press(request="take_over")
    rig.kinds(2)
    end(rig)
    (episode,) = recorded(folder)
    assert (len(episode), episode.outcome, episode.ending) == (3, Outcome.STOPPED, "no outcome was given")


@pytest.mark.parametrize(("space", "missing"), [(None, "holds this arm"), (ActionSpace(["x"]), "speeds")])
def test_handoff_guesses_no_hold_and_no_speed(space, missing):
    with pytest.raises(InputError, match=missing):
        Rig(Guard(Size(), 0.5), "handoff", space=space)


def test_the_robots_half_needs_no_model_or_simulator():
    code = "import sys, vla_guard.serve; assert not {'torch', 'mujoco', 'joblib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_long_run_of_false_alarms_is_said():
    provenance = Provenance(dof=7, successes=100, failures=20, method="size", false_alarms=0.05)
    guard = Guard(Size(), 0.5, provenance=provenance)
    rig = Rig(guard, "log")
    for _ in range(30):
        rig.act(WILD)
        rig.press(success=True)
        rig.reset()
    assert rig.robots.drift.notice and rig.robots.describe(None)["notice"] == rig.robots.drift.notice


def test_a_grip_stands_across_a_pause_and_a_new_instruction():
    rig = Rig(Guard(Size(), 0.5), "handoff")
    rig.kinds(5, GRASP, NAMED._replace(resets=False))
    rig.now += 60
    assert rig.act(WILD, NAMED._replace(resets=False), OTHER_TASK).actions.tolist() == [HOLD]
