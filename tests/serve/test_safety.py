"""The two promises, through the real proxy on loopback, with an arm that is homed, jammed and reconnected.

No reply that is neither the policy's nor the person's moves the arm or changes its grip, and a failing
policy always alarms. With retry on, a retry may move the arm too, but only where it has been.
"""

import itertools
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType
from unittest.mock import patch

import msgpack
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from websockets.sync.client import connect

from scripts.chunk_server import chunk_server
from tests.inbox import Inbox
from tests.serve.servers import post, proxy
from vla_guard import ActionSpace, Guard
from vla_guard.handoff import Command, Control, Notifier, Request
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.serve.restart import StateFile
from vla_guard.serve.upstream.openpi import decode_array, encode_array

OPEN, SHUT, ON_AN_OBJECT = 100.0, 0.0, 25.0
# The guard is a timer, so every policy is failing. Each of a robot's instructions gets this many steps.
TIMER, PROMPTS = 12, ("lift", "drop")
CHUNK, EXECUTED = 6, 3
RETRIES, MARGIN = 2, 1.5


def space_of(absolute):
    grippers = {"jaw": (OPEN, SHUT)}
    return ActionSpace(
        ["x", "y", "z", "jaw"], absolute=absolute, grippers=grippers, feedback="joints", speeds=[0.01] * 3
    )


class Arm:
    """Obeys at once, but for a jammed joint and a jaw that meets an object."""

    def __init__(self, absolute):
        self.absolute, self.is_jammed = absolute, False
        self.home([0, 0, 0])

    def home(self, pose):
        self.pose, self.grip = np.array(pose, dtype=float), OPEN
        self.been = [self.pose]

    @property
    def joints(self):
        return np.append(self.pose, max(self.grip, ON_AN_OBJECT))

    def execute(self, actions):
        for *motion, self.grip in actions:
            wanted = np.array(motion) if self.absolute else self.pose + motion
            self.pose = np.array([self.pose[0] if self.is_jammed else wanted[0], *wanted[1:]])
            self.been.append(self.pose)


class SupervisedArm(RuleBasedStateMachine):
    retry_options = MappingProxyType({})

    def __init__(self):
        super().__init__()
        self.stack, self.server, self.link = ExitStack(), ExitStack(), ExitStack()
        self.now = 0.0
        # What the person asks for at the next poll, and who the server last said has control.
        self.request = self.control = None
        self.steering = Command()
        self.policy_steps = 0
        self.is_stopped = False

    def teardown(self):
        for stack in (self.link, self.server, self.stack):
            stack.close()

    @initialize(absolute=st.booleans(), lateness=st.sampled_from([0, 0, 2]), is_named=st.booleans())
    def set_up(self, absolute, lateness, is_named):
        """`lateness` is how many more actions of the last chunk the client executes while it waits."""
        self.arm, self.lateness = Arm(absolute), lateness
        self.query = "?robot=left" if is_named else ""
        self.queued = []
        self.upstream = self.stack.enter_context(chunk_server(lambda observation: self.proposal))
        self.state_path = Path(self.stack.enter_context(tempfile.TemporaryDirectory())) / "state.json"
        self.stack.enter_context(
            patch.object(Switchboard, "poll", lambda board, situation: self.person(situation))
        )
        self.start_server()

    def start_server(self):
        self.address = proxy(
            self.server,
            self.upstream,
            alarm_at=TIMER,
            chunk_steps=EXECUTED,
            state="joints",
            on_alarm="handoff",
            space=space_of(self.arm.absolute),
            client_waits=not self.lateness,
            state_file=StateFile(self.state_path),
            clock=lambda: self.now,
            **self.retry_options,
        )
        self.reconnect()

    def person(self, situation):
        request, self.request = self.request, None
        if request is Request.HAND_BACK and situation.control in (Control.PAUSED, Control.HUMAN):
            self.policy_steps, self.is_stopped = 0, False
        is_steering = situation.control is Control.HUMAN or request is Request.TAKE_OVER
        self.person_has_the_arm = is_steering and request not in (Request.PAUSE, Request.HAND_BACK)
        self.person_has_the_arm &= situation.control is not Control.AUTONOMOUS
        self.person_has_the_arm |= self.was_taking_over and request is None
        self.was_taking_over = request is Request.TAKE_OVER and situation.control is Control.AUTONOMOUS
        return self.steering._replace(request=request)

    was_taking_over = person_has_the_arm = False

    @rule(
        times=st.sampled_from([1, 1, 2, 5]),
        prompt=st.sampled_from(PROMPTS),
        speed=st.sampled_from([1.0, -1.0, 1.0, -1.0, np.nan]),
        grips=st.sampled_from([(OPEN, OPEN), (SHUT, SHUT), (SHUT, SHUT), (OPEN, SHUT), (SHUT, OPEN)]),
    )
    def ask(self, times, prompt, speed, grips):
        for _ in range(times):
            steps = np.full((CHUNK, 3), speed)
            motion = self.arm.pose + steps.cumsum(axis=0) if self.arm.absolute else steps
            self.proposal = np.column_stack([motion, np.repeat(grips, CHUNK // 2)])
            self.exchange(prompt)

    def exchange(self, prompt):
        state = {"state": encode_array(self.arm.joints), "position": encode_array(self.arm.pose)}
        self.socket.send(msgpack.packb({"prompt": prompt, **state}))
        self.arm.execute(self.queued)
        frame, self.queued = self.socket.recv(60), []
        if isinstance(frame, str):
            assert "POST /reset" in frame
            self.is_stopped = True
            return
        actions = decode_array("actions", msgpack.unpackb(frame)["actions"])
        is_the_policys = np.array_equal(actions, self.proposal)
        pose, grip = self.arm.pose, self.arm.grip
        self.arm.execute(actions[:EXECUTED])
        self.queued = actions[EXECUTED : EXECUTED + self.lateness]
        if is_the_policys:
            assert not self.is_stopped, "the policy moved a stopped robot"
            self.policy_steps += EXECUTED
            assert self.policy_steps <= TIMER * len(PROMPTS), "a failing policy did not alarm"
            return
        self.is_stopped = True
        if not self.person_has_the_arm:
            self.check_hold(pose, grip)

    def check_hold(self, pose, grip):
        assert (self.arm.pose.tolist(), self.arm.grip) == (pose.tolist(), grip), "a hold moved the arm"

    @rule(
        request=st.sampled_from([Request.PAUSE, Request.TAKE_OVER, Request.TAKE_OVER, Request.HAND_BACK]),
        motion=st.sampled_from([None, [1, 0, 0], [0, -1, 0]]),
        grip=st.sampled_from([None, "open", "close"]),
    )
    def use_the_page(self, request, motion, grip):
        self.request, self.steering = request, Command(None, motion, grip)

    @rule(
        grip=st.sampled_from([OPEN, SHUT]),
        disturbances=st.lists(st.sampled_from(["home", "none", "jam"]), min_size=4, max_size=4),
    )
    def pause_a_fresh_episode(self, grip, disturbances):
        """A stopped robot gets no replies to check, and a random walk is mostly stopped."""
        self.reset()
        for turn, disturbance in enumerate(disturbances):
            if disturbance == "home":
                self.home([10 * turn, 0, 0])
            self.arm.is_jammed = disturbance == "jam"
            self.use_the_page(Request.PAUSE if turn == 2 else None, None, None)
            self.ask(1, PROMPTS[0], 1.0, (grip, grip))

    @rule()
    def alternate_instructions(self):
        for prompt in PROMPTS * 5:
            self.ask(1, prompt, 1.0, (OPEN, OPEN))

    @rule(pose=st.sampled_from([[0, 0, 0], [40.5, -7.5, 3]]))
    def home(self, pose):
        self.arm.home(pose)
        self.queued = []

    @rule()
    def jam_or_free(self):
        self.arm.is_jammed = not self.arm.is_jammed

    @rule(seconds=st.sampled_from([3.5, 31, 601]))
    def stall(self, seconds):
        self.now += seconds

    @rule()
    def reconnect(self):
        self.link.close()
        url = self.address.replace("http", "ws") + self.query
        self.socket = self.link.enter_context(connect(url, proxy=None))
        self.socket.recv(60)

    @rule()
    def restart(self):
        self.link.close()
        self.server.close()
        # An alarm survives a restart, and a score that has not alarmed yet begins again.
        self.policy_steps = 0
        self.start_server()

    @rule()
    def reset(self):
        post(f"{self.address}/reset{self.query}")
        self.policy_steps, self.is_stopped, self.was_taking_over = 0, False, False


TestSupervisedArm = SupervisedArm.TestCase
TestSupervisedArm.settings = settings(max_examples=40, stateful_step_count=15)


@pytest.mark.parametrize("absolute", [False, True])
def test_no_hold_moves_an_arm_that_is_disturbed_just_before_or_during_a_pause(absolute):
    machine, disturbances = SupervisedArm(), ["none", "home", "jam"]
    try:
        machine.set_up(absolute, lateness=0, is_named=False)
        for grip, before, during in itertools.product([OPEN, SHUT], disturbances, disturbances):
            machine.pause_a_fresh_episode(grip, ["none", "none", before, during])
            assert machine.is_stopped
    finally:
        machine.teardown()


class RetriedArm(SupervisedArm):
    """The same with retry on. Its jaw is never empty, and its policy moves each axis by 1 at a step."""

    retry_options = MappingProxyType({"retries": RETRIES, "retry_margin": MARGIN, "empty_width": 5})
    is_retrying, was_jammed, retry_moves = False, False, 0

    def __init__(self):
        super().__init__()
        self.stack.enter_context(patch.object(Guard, "restart", self.counted(Guard.restart)))
        self.fresh_attempts = Counter()
        # Where the arm has been other than in a retry, in stretches between which it was homed.
        self.paths = []

    @initialize(absolute=st.booleans(), is_late=st.booleans(), grip=st.sampled_from([OPEN, SHUT]))
    def set_up(self, absolute, is_late, grip):
        """Into the first retry. A late client of targets has no hold, and so no retry."""
        super().set_up(absolute, 2 * (is_late and not absolute), is_named=True)
        self.ask(TIMER // EXECUTED + 3, PROMPTS[0], 1.0, (grip, grip))
        assert self.retry_moves or grip == SHUT

    def counted(self, restart):
        def count_and_restart(guard):
            self.fresh_attempts[self.episode] += 1
            assert self.fresh_attempts[self.episode] <= RETRIES, "a failing policy was retried for ever"
            self.policy_steps, self.is_stopped, self.is_retrying = 0, False, False
            restart(guard)

        return count_and_restart

    def person(self, situation):
        command = super().person(situation)
        self.episode = situation.episode
        self.is_retrying = situation.control is Control.RETRYING and command.request is None
        return command

    @rule(
        speed=st.sampled_from([1.0, -1.0]), grip=st.sampled_from([OPEN, SHUT]), times=st.sampled_from([7, 16])
    )
    def fail_for_a_while(self, speed, grip, times):
        self.ask(times, PROMPTS[0], speed, (grip, grip))

    def exchange(self, prompt):
        if not any(path is self.arm.been for path in self.paths):
            self.paths.append(self.arm.been)
        super().exchange(prompt)

    def check_hold(self, pose, grip):
        if not self.is_retrying:
            return super().check_hold(pose, grip)
        moved = np.array([pose, *self.arm.been[-EXECUTED:]])
        del self.arm.been[-EXECUTED:]
        been = np.concatenate([np.array(path) for path in self.paths])
        assert self.arm.grip == grip or grip == OPEN, "a retry let go"
        assert np.abs(np.diff(moved, axis=0)).max() <= 1 + 1e-9, "a retry was faster than the policy"
        # A jam shows only once the other joints have moved without it, for a chunk at the most.
        self.was_jammed |= self.arm.is_jammed
        allowed = MARGIN + EXECUTED * self.was_jammed
        assert np.linalg.norm(moved[:, None] - been, axis=2).min(axis=1).max() <= allowed, "a retry strayed"
        self.retry_moves += bool(np.ptp(moved, axis=0).any())
        return None


TestRetriedArm = RetriedArm.TestCase
TestRetriedArm.settings = settings(max_examples=30, stateful_step_count=15)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_served_arm_is_retried_and_then_someone_is_notified_and_it_is_held(absolute):
    with Inbox() as inbox:
        machine = RetriedArm()
        machine.retry_options = {**machine.retry_options, "notify": Notifier(inbox.url)}
        try:
            machine.set_up(absolute, is_late=False, grip=OPEN)
            machine.ask(50, PROMPTS[0], 1.0, (OPEN, OPEN))
            assert list(machine.fresh_attempts.values()) == [RETRIES] and machine.is_stopped
            machine.retry_options["notify"].flush()
        finally:
            machine.teardown()
    (message,) = inbox.messages
    assert message["title"] == "left needs attention" and "waits for an operator" in message["message"]
