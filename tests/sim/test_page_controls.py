"""The operator's page in Chromium, on a loop of the user's own that keeps every action."""

import json
import re
import threading
from contextlib import ExitStack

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
    look,
    open_page,
    results,
    says,
    take_over,
    until,
    updates_held_up,
)
from tests.sim.relay import Relay
from vla_guard import ActionSpace, Guard, Recorder, read_episodes
from vla_guard.core.presets import LIBERO
from vla_guard.handoff import Control, Handoff, Retry
from vla_guard.handoff.link import OLDEST_PICTURE
from vla_guard.scoring import TimerScorer

ARM = [f"joint{number}" for number in range(1, 8)] + ["grip"]
TWO_ARMS = ActionSpace(
    [f"{side}_{name}" for side in ("left", "right") for name in ARM],
    absolute=True,
    grippers={"left_grip": (850, 0), "right_grip": (850, 0)},
    speeds=[2] * 14,
)
IN_METRES = ActionSpace(LIBERO.names, absolute=False, grippers=LIBERO.grippers)
PICTURE = np.tile(np.arange(256, dtype=np.uint8)[:, None], (192, 1, 3))


class Loop:
    """Steps a handoff in the background, except while a test holds `turn`. Its third action alarms."""

    def __init__(self, operator, clock, space=LIBERO, action=(0.5,) * 6 + (1,)):
        self.handoff = Handoff(Guard(OnlyAtFirst(), 2), operator, 600, space=space, clock=clock)
        self.action, self.executed = action, []
        self.is_over, self.turn = threading.Event(), threading.Lock()
        self.handoff.reset("stack the cups")
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        while not self.is_over.wait(0.03):
            with self.turn:
                action = self.handoff.step(lambda: self.action, PICTURE)
                if action is None:
                    return
                self.executed.append(action)

    def after(self, steps):
        goal = len(self.executed) + steps
        until(lambda: len(self.executed) >= goal)
        return self.executed[-1]


@pytest.fixture
def loop(operator, clock):
    with ExitStack() as stack:

        def start(**options):
            started = Loop(operator, clock, **options)
            stack.callback(started.is_over.set)
            return started

        yield start


def test_an_alarm_calls_the_person_until_they_answer(browser, operator, loop):
    count_tones = "tones = 0; OscillatorNode.prototype.start = OscillatorNode.prototype.stop = () => tones++"
    page = open_page(browser, operator.url, count_tones)
    says(page, "Waiting for the robot")
    page.click("#status")
    loop()
    says(page, ALARM)
    expect(page).to_have_title(re.compile(r"needs help \(\d+ s\)"))
    expect(page.locator("#countdown")).to_have_text("600 s to answer")
    until(lambda: page.evaluate("tones") > 0)
    take_over(page)
    expect(page).to_have_title("vla-guard operator")
    expect(page.locator("#countdown")).to_be_empty()


def test_a_stalled_link_is_shown_stops_the_arm_and_mends_itself(browser, operator, loop, clock):
    relay, robot = Relay(operator.url), loop()
    page = take_over(open_page(browser, relay.url))
    page.keyboard.down("r")
    until(lambda: robot.executed[-1][2] > 0)
    relay.flowing.clear()
    page.evaluate("void (ticking = setInterval(() => (now += 1000), 100))")
    says(page, "The link is down: reconnecting")
    expect(page.locator("#frozen")).to_have_text("This picture is not live")
    page.keyboard.up("r")
    assert page.evaluate("take_over.click() ?? refusal.textContent") == "Not taken. The link is down."
    clock.now += 2 * OLDEST_PICTURE
    until(lambda: not robot.executed[-1][:6].any())
    still_from = len(robot.executed)
    page.wait_for_function("() => link.tries > 1")
    page.evaluate("clearInterval(ticking)")
    relay.flowing.set()
    take_over(page)
    assert not np.any(np.array(robot.executed[still_from:])[:, :6])


def test_a_try_that_the_page_gave_up_does_not_close_its_newer_link(operator):
    origin, token = operator.url.split("/?")
    live = f"{origin.replace('http', 'ws')}/live?{token}&tab=one&try="
    with (
        connect(live + "10", origin=origin, proxy=None) as newer,
        connect(live + "9", origin=origin, proxy=None),
    ):
        for _ in range(11):
            assert "update" in json.loads(newer.recv(60))
            newer.send(json.dumps({"seen": True}))


def test_a_command_on_an_old_picture_is_refused_aloud_unless_it_stops_the_arm(browser, operator, loop, clock):
    robot = loop()
    page = open_page(browser, operator.url)
    says(page, ALARM)
    for key in ("t", "Escape"):
        with updates_held_up(look(page)):
            clock.now += 2 * OLDEST_PICTURE
            page.keyboard.press(key)
            page.wait_for_function("() => !link.awaitsAnswer")
        if key == "t":
            expect(page.locator("#refusal")).to_contain_text("Not taken. The link is slow")
            assert robot.handoff.control is Control.PAUSED
    says(page, "The arm is stopped: aborted")


def test_no_hand_back_dismisses_an_alarm_that_the_person_has_not_seen(browser, operator, clock):
    handoff = Handoff(Guard(TimerScorer(), 1), operator, space=LIBERO, clock=clock)

    def step_to_the_next_alarm():
        for _ in range(2):
            handoff.step(lambda: [0.5] * 7, PICTURE)

    step_to_the_next_alarm()
    page = open_page(browser, operator.url)
    says(page, ALARM)
    look(page).keyboard.press("b")
    page.wait_for_function("() => !link.awaitsAnswer")
    step_to_the_next_alarm()
    # The second half of a double press, when the page has only just shown the second alarm.
    page.wait_for_function("() => link.robot.pauses === 2")
    page.keyboard.press("b")
    expect(page.locator("#refusal")).to_contain_text("Not taken. The robot's state has just changed")
    step_to_the_next_alarm()
    assert handoff.situation().pauses == 2

    # And when the third alarm is still on its way to the page.
    with updates_held_up(look(page)):
        page.keyboard.press("b")
        page.wait_for_function("() => !link.awaitsAnswer")
        step_to_the_next_alarm()
        page.keyboard.press("b")
        expect(page.locator("#refusal")).to_contain_text("Not taken. The arm has paused since that picture")
    step_to_the_next_alarm()
    assert (handoff.situation().pauses, handoff.control) == (3, Control.PAUSED)


def test_a_paused_success_is_shown_as_it_is_stored(browser, operator, clock, tmp_path):
    guard = Guard(OnlyAtFirst(), 1, space=LIBERO)
    with Recorder(tmp_path) as recorder:
        handoff = Handoff(guard, operator, recorder=recorder, clock=clock)
        recorder.start("stack the cups")
        handoff.reset("stack the cups")
        for _ in range(2):
            handoff.step(lambda: [0.5] * 7, PICTURE)
        page = open_page(browser, operator.url)
        expect(page.locator("#reason")).not_to_be_empty()
        look(page).keyboard.press("b")
        page.wait_for_function("() => !link.awaitsAnswer")
        handoff.step(lambda: [0.5] * 7, PICTURE)
        operator.end_episode(recorder.end(True))
    says(page, "The attempt is over: assisted, success")
    (stored,) = read_episodes(tmp_path).episodes
    assert (stored.outcome.value, stored.success) == ("assisted", True)
    page.wait_for_function("() => attempts.querySelector('img').naturalWidth > 0")
    assert page.locator("#attempts button").count() == 0

    operator.end_episode(True)
    results(page).to_have_text(["success (the arm was paused)"])


def test_an_episode_with_no_hold_says_why_and_goes_on_calling(browser, operator, clock):
    handoff = Handoff(Guard(TimerScorer(), 5), operator, space=LIBERO, clock=clock)
    assert handoff.step(lambda: [np.nan] * 7, PICTURE) is None
    page = open_page(browser, operator.url)
    says(page, f"The arm is stopped: {handoff.ending}")
    assert handoff.ending.startswith("no hold")
    operator.end_episode(False)
    says(page, f"The attempt is over: failure ({handoff.ending})")
    expect(page).to_have_title(re.compile("needs help"))
    expect(page.locator("#reason")).not_to_be_empty()


@pytest.mark.parametrize(("key", "control"), [("p", Control.PAUSED), ("t", Control.HUMAN)])
def test_a_retry_shows_and_gives_way_to_the_person(browser, operator, clock, key, control):
    retry = Retry(then=operator)
    handoff, position = Handoff(Guard(TimerScorer(), 40), retry, space=LIBERO, clock=clock), np.zeros(3)

    def step():
        action = handoff.step(lambda: [0.5, 0.3, -0.2, 0, 0, 0, -1], PICTURE, position=position.copy())
        position[:] += 0.01 * action[:3]
        return action

    for _ in range(44):
        moving = step()
    assert handoff.control is Control.RETRYING and moving[:3].any()
    page = open_page(browser, operator.url)
    says(page, "Retrying: the arm is backing off to try again")
    expect(page).to_have_title("vla-guard operator")
    look(page).keyboard.press("b")
    expect(page.locator("#refusal")).to_contain_text("Pause it first")
    page.keyboard.press(key)
    page.wait_for_function("() => !link.awaitsAnswer")
    assert not np.any([step()[:6] for _ in range(3)])
    assert handoff.control is control


def test_a_tap_is_one_step_however_slow_the_loop(browser, operator, loop, clock):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    with robot.turn:
        first = len(robot.executed)
        page.keyboard.press("d")
        page.keyboard.press("Space")
        expect(page.locator("#grippers")).to_contain_text("open")
        clock.now += 1.5
    assert robot.after(10)[6] == -1
    assert np.sum(robot.executed[first:], axis=0)[:6].tolist() == [0, 0.4, 0, 0, 0, 0]


def test_an_arm_in_metres_is_not_driven_at_liberos_speed(browser, operator, loop):
    robot = loop(space=IN_METRES, action=(0.01, 0, 0, 0, 0, 0.05, -1))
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
    robot = loop(space=ActionSpace(["slide", "lift"], absolute=False), action=(3, 8))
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
        push = (down) => pad.buttons = Array.from({length: 16}, (_, number) => ({pressed: number === down}));
        push(); navigator.getGamepads = () => [null, pad]"""
    page = open_page(browser, operator.url, script)
    says(page, ALARM)
    page.evaluate("push(2)")
    until(lambda: robot.executed[-1].tolist() == [0, 0, 0.4, 0, 0, 0, 1])
    look(page).evaluate("push(3)")
    says(page, POLICY)
    page.evaluate("push(8)")
    says(page, "The arm is stopped: aborted")


def test_any_page_pauses_and_space_presses_a_focused_button(browser, operator, loop):
    robot = loop()
    driver, onlooker = take_over(open_page(browser, operator.url)), open_page(browser, operator.url)
    says(onlooker, "Another page has control")
    expect(onlooker.locator("#notice")).to_have_text("To get control here, press Pause and then Take over.")
    look(onlooker).click("#hand_back")
    expect(onlooker.locator("#refusal")).to_have_text("Not taken. Another page has control.")
    onlooker.focus("#pause")
    onlooker.keyboard.press("Space")
    says(driver, ALARM)
    assert robot.after(2).tolist() == [0] * 6 + [1]
    take_over(onlooker)


def test_a_hand_back_names_no_other_operator(browser, operator, loop):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    page.evaluate(
        """const line = element("status"); said = [];
        new MutationObserver(() => said.push(line.textContent)).observe(line, {childList: true}); 0"""
    )
    with robot.turn:
        look(page).keyboard.press("b")
        says(page, "Giving up control at the next step")
    says(page, POLICY)
    assert not any("Another" in words for words in page.evaluate("said"))


def test_someone_who_only_looks_keeps_control(browser, operator, loop, clock):
    robot = loop()
    page = take_over(open_page(browser, operator.url))
    with robot.turn:
        clock.now += 1000
        look(page)
    robot.after(2)
    says(page, MINE)
    page.close()
    until(lambda: robot.handoff.control is Control.PAUSED)
    robot.after(2)
    clock.now += 1000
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
