"""The operator's page in Chromium, against the live simulator."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from vla_guard import Guard
from vla_guard.episodes import Outcome, Scene
from vla_guard.handoff import Control
from vla_guard.handoff.browser import BrowserOperator
from vla_guard.rollout import Job, Plan, play
from vla_guard.scoring import Scorer
from vla_guard.sim.interface import SensorRequest

expect.set_options(timeout=90_000)


class Carrying(Scorer):
    """Counts the steps with a closed hand, so that the alarm comes while the block is held."""

    def reset(self):
        self.steps = 0

    def advance(self, action, entropy):
        self.steps += action[-1] > 0
        return self.steps


@pytest.fixture
def operator():
    with BrowserOperator() as operator:
        yield operator


@pytest.fixture
def robot(operator, monkeypatch):
    """An episode running in the background, with its latest attempt in view."""
    monkeypatch.setattr(Plan, "sensors", SensorRequest(image=True, view=True, layout=True))
    robot, ending = SimpleNamespace(attempt=None), threading.Event()

    def watch(attempt):
        robot.attempt = attempt
        if ending.is_set():
            raise InterruptedError

    plan = Plan("demo", guard=Guard(Carrying(), 12), on_alarm="handoff", operator_timeout=600)
    with ThreadPoolExecutor(1) as pool:
        robot.results = pool.submit(list, play([Job("live", Scene("demo", 0, 3, 0))], plan, operator, watch))
        yield robot
        ending.set()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def after_steps(robot, count):
    goal = len(robot.attempt) + count
    until(lambda: len(robot.attempt) >= goal)
    return robot.attempt.observation.position


def is_still(robot):
    return abs(after_steps(robot, 1) - after_steps(robot, 3)).max() < 0.0005


def take_over(browser, operator):
    page = browser.new_page()
    page.goto(operator.url)
    expect(page.locator("#status")).to_have_text("Alarm: the arm is holding still")
    page.keyboard.press("t")
    expect(page.locator("#status")).to_have_text("You have control")
    return page


def test_alarm_take_over_drive_leave_and_hand_back(browser, operator, robot):
    page = take_over(browser, operator)
    expect(page.locator("#reason")).to_contain_text("since step")
    assert page.evaluate("camera.naturalWidth") > 0 and page.locator("progress").count() == 7

    until(lambda: is_still(robot))
    height = robot.attempt.observation.position[2]
    page.keyboard.down("r")
    until(lambda: robot.attempt.observation.position[2] > height + 0.02)
    page.keyboard.up("r")
    until(lambda: is_still(robot))

    side = robot.attempt.observation.position[1]
    page.keyboard.down("d")
    until(lambda: robot.attempt.observation.position[1] > side + 0.01)
    page.evaluate("dispatchEvent(new Event('blur'))")
    until(lambda: is_still(robot))

    onlooker = browser.new_page()
    onlooker.goto(operator.url)
    expect(onlooker.locator("#status")).to_have_text("Another operator has control")
    onlooker.close()

    page.keyboard.down("a")
    page.close()
    until(lambda: robot.attempt.control is Control.PAUSED and is_still(robot))
    after_steps(robot, 10)
    assert robot.attempt.observation.layout.holding

    page = take_over(browser, operator)
    proposals = robot.attempt.proposals
    page.click("#hand_back")
    until(lambda: robot.attempt.proposals > proposals)
    page.keyboard.press("Escape")
    (result,) = robot.results.result(60)
    assert result.episode.outcome in (Outcome.STOPPED, Outcome.ASSISTED)
    assert result.episode.intervention.any() and not result.episode.intervention[0]


def test_a_gamepad_drives(browser, operator, robot):
    page = take_over(browser, operator)
    height = robot.attempt.observation.position[2]
    page.evaluate(
        """navigator.getGamepads = () => [
            {mapping: "standard", axes: [0, 0, 0, -1], buttons: Array(16).fill({pressed: false})}]; 0"""
    )
    until(lambda: robot.attempt.observation.position[2] > height + 0.04)
    assert robot.attempt.control is Control.HUMAN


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
