"""The operator's page in Chromium, on a loop of the user's own that keeps every action."""

import json
import re
import socket
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.sim.pages import (
    ALARM,
    MINE,
    POLICY,
    OnlyAtFirst,
    assert_fits,
    live_page,
    open_page,
    says,
    take_over,
    until,
)
from vla_guard import ActionSpace, Guard
from vla_guard.core.presets import LIBERO
from vla_guard.handoff import Control, Handoff

ARM = [f"joint{number}" for number in range(1, 8)] + ["grip"]
TWO_ARMS = ActionSpace(
    [f"{side}_{name}" for side in ("left", "right") for name in ARM],
    absolute=True,
    grippers={"left_grip": (850, 0), "right_grip": (850, 0)},
    speeds=[2] * 14,
)
PICTURE = np.tile(np.arange(256, dtype=np.uint8)[:, None], (192, 1, 3))
pytestmark = live_page


class Loop:
    """Steps a handoff in the background. Its guard alarms at the third action."""

    def __init__(self, operator, space=LIBERO, action=(0.5,) * 6 + (1,), period=0.03, timeout=600):
        self.handoff = Handoff(Guard(OnlyAtFirst(), 2), operator, timeout, space=space)
        self.operator, self.action, self.period = operator, action, period
        self.executed, self.is_over = [], threading.Event()
        self.handoff.reset("stack the cups")
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        while not self.is_over.wait(self.period):
            action = self.handoff.step(lambda: self.action, PICTURE)
            if action is None:
                return
            self.executed.append(action)

    def after(self, steps):
        goal = len(self.executed) + steps
        until(lambda: len(self.executed) >= goal)
        return self.executed[-1]


@pytest.fixture
def loop(operator):
    with ExitStack() as stack:

        def start(**options):
            started = Loop(operator, **options)
            stack.callback(started.is_over.set)
            return started

        yield start


class Relay:
    """A link to the page's own port that can be stalled, as a tunnel's does: open, but carrying nothing."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            far = socket.create_connection(("127.0.0.1", self._port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                sink.sendall(data)
            self.flowing.wait()
            sink.shutdown(socket.SHUT_WR)


def test_an_alarm_calls_the_person_until_they_answer(browser, operator, loop):
    count_tones = "tones = 0; OscillatorNode.prototype.start = OscillatorNode.prototype.stop = () => tones++"
    page = open_page(browser, operator.url, count_tones)
    says(page, "Waiting for the robot")
    page.click("#status")
    loop()
    says(page, ALARM)
    expect(page).to_have_title(re.compile(r"needs help \(\d+ s\)"))
    expect(page.locator("#countdown")).to_have_text(re.compile(r"59\d s to answer"))
    until(lambda: page.evaluate("tones") > 0)
    take_over(page)
    expect(page).to_have_title("vla-guard operator")
    expect(page.locator("#countdown")).to_be_empty()


def test_a_stalled_link_is_shown_stops_the_arm_and_mends_itself(browser, operator, loop):
    relay, robot = Relay(operator.url), loop()
    page = take_over(open_page(browser, relay.url))
    page.keyboard.down("r")
    until(lambda: robot.executed[-1][2] > 0)
    relay.flowing.clear()
    says(page, "The link has stalled: reconnecting")
    assert page.evaluate("STALLED_AFTER") < 1000
    expect(page.locator("#frozen")).to_have_text("This picture is not live")
    page.keyboard.up("r")
    until(lambda: not robot.executed[-1][:6].any())
    still_from = len(robot.executed)
    until(lambda: robot.handoff.control is Control.PAUSED)
    relay.flowing.set()
    take_over(page)
    assert not np.any(np.array(robot.executed[still_from:])[:, :6])


def test_a_try_that_the_page_gave_up_does_not_close_its_newer_link(operator):
    origin, token = operator.url.split("/?")
    live = f"{origin.replace('http', 'ws')}/live?{token}&tab=one&attempt="
    with (
        connect(live + "10", origin=origin, proxy=None) as newer,
        connect(live + "9", origin=origin, proxy=None),
    ):
        for number in range(1, 12):
            assert json.loads(newer.recv(10))["number"] == number
            newer.send(json.dumps({"seen": number}))


def test_a_tap_is_one_step_however_slow_the_loop(browser, operator, loop):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    robot.period = 1.5
    robot.after(2)
    first = len(robot.executed)
    page.keyboard.press("d")
    page.keyboard.press("Space")
    robot.after(1)
    robot.period = 0.03
    assert robot.after(10)[6] == -1
    assert np.sum(robot.executed[first:], axis=0)[:6].tolist() == [0, 0.4, 0, 0, 0, 0]


def test_an_arm_in_metres_is_not_driven_at_liberos_speed(browser, operator, loop):
    robot = loop(space=None, action=(0.01, 0, 0, 0, 0, 0.05, -1))
    take_over(open_page(browser, operator.url)).keyboard.down("r")
    until(lambda: robot.executed[-1][2] > 0)
    assert robot.executed[-1][2] == 0.01


def test_two_arms_of_joint_targets(browser, operator, loop):
    start = np.array([10.0] * 7 + [400] + [20] * 7 + [300])
    robot = loop(space=TWO_ARMS, action=start)
    page = take_over(open_page(browser, operator.url))
    assert_fits(page)
    page.keyboard.press("g")
    page.keyboard.press("g")
    expect(page.locator("#keys")).to_contain_text("right_joint1")
    page.keyboard.press("s")
    page.keyboard.press("Space")
    until(lambda: robot.executed[-1][15] == 850)
    assert np.flatnonzero(robot.after(3) != start).tolist() == [8, 15]


def test_an_arm_with_no_gripper(browser, operator, loop):
    robot = loop(space=ActionSpace(["slide", "lift"]), action=(3, 8))
    page = take_over(open_page(browser, operator.url))
    page.keyboard.press("Space")
    page.keyboard.down("a")
    until(lambda: robot.executed[-1].tolist() == [0, -4])


def test_labels_follow_an_azerty_keyboard(browser, operator, loop):
    loop()
    told = (
        "navigator.keyboard.getLayoutMap = async () => new Map([['KeyW', 'z'], ['KeyA', 'q'], ['KeyQ', 'a']])"
    )
    for script in (told, "Object.defineProperty(navigator, 'keyboard', {})"):
        page = open_page(browser, operator.url, script)
        says(page, ALARM)
        if script is not told:
            page.evaluate("dispatchEvent(new KeyboardEvent('keydown', {code: 'KeyW', key: 'z'}))")
        expect(page.locator("#keys kbd")).to_have_text(list("ZSQDFRJLIKEA"))


def test_a_gamepad_takes_over_drives_hands_back_and_aborts(browser, operator, loop):
    robot = loop()
    script = """pad = {mapping: "standard", axes: [0, 0, 0, -1], buttons: []};
        press = (down) => pad.buttons = Array.from({length: 16}, (_, number) => ({pressed: number === down}));
        press(); navigator.getGamepads = () => [null, pad]"""
    page = open_page(browser, operator.url, script)
    says(page, ALARM)
    page.evaluate("press(2)")
    until(lambda: robot.executed[-1].tolist() == [0, 0, 0.4, 0, 0, 0, 1])
    page.evaluate("press(3)")
    says(page, POLICY)
    page.evaluate("press(8)")
    says(page, "The episode is over: aborted")


def test_any_page_pauses_and_space_presses_a_focused_button(browser, operator, loop):
    robot = loop()
    driver, onlooker = take_over(open_page(browser, operator.url)), open_page(browser, operator.url)
    says(onlooker, "Another operator has control")
    assert onlooker.locator("#hand_back").is_disabled()
    onlooker.focus("#pause")
    onlooker.keyboard.press("Space")
    says(driver, ALARM)
    assert robot.after(2).tolist() == [0] * 6 + [1]


def test_a_hand_back_names_no_other_operator(browser, operator, loop):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    page.evaluate(
        """const line = element("status"); said = [];
        new MutationObserver(() => said.push(line.textContent)).observe(line, {childList: true}); 0"""
    )
    robot.period = 0.5
    page.keyboard.press("b")
    says(page, POLICY)
    assert not any("Another" in words for words in page.evaluate("said"))


def test_someone_who_only_looks_keeps_control(browser, operator, loop):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    robot.handoff.timeout = 0.2
    robot.after(40)
    says(page, MINE)
    page.close()
    until(lambda: robot.handoff.ending == "nobody answered")


def test_the_page_needs_the_token_and_its_own_origin(operator):
    origin, token = operator.url.split("/?")
    assert origin.startswith("http://127.0.0.1:")
    assert [httpx.get(url, trust_env=False).status_code for url in (origin, operator.url)] == [403, 200]
    live = origin.replace("http", "ws") + "/live?"
    for query, source in ((token, "http://localhost:1"), (token, None), ("token=wrong", origin)):
        with pytest.raises(InvalidStatus):
            connect(live + query, origin=source, proxy=None)
    with connect(live + token, origin=origin, proxy=None):
        assert operator.opened.wait(10)
