"""The operator's page in Chromium, against the live simulator."""

import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.sim.pages import (
    ALARM,
    POLICY,
    OnlyAtFirst,
    assert_fits,
    live_page,
    open_page,
    says,
    take_over,
    until,
)
from vla_guard import Guard, read_episodes
from vla_guard.episodes import Outcome, Scene
from vla_guard.evaluation.totals import run_totals
from vla_guard.handoff import Control
from vla_guard.rollout import Job, Plan, play
from vla_guard.scoring import Scorer
from vla_guard.sim.interface import SensorRequest

pytestmark = live_page


class Carrying(Scorer):
    """Counts the steps with a closed hand, so that the alarm comes while the block is held."""

    def reset(self):
        self.steps = 0

    def advance(self, action, entropy):
        self.steps += action[-1] > 0
        return self.steps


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


def after_steps(robot, count):
    goal = len(robot.attempt) + count
    until(lambda: len(robot.attempt) >= goal)
    return robot.attempt.observation.position


def is_still(robot):
    return abs(after_steps(robot, 1) - after_steps(robot, 3)).max() < 0.0005


def test_alarm_take_over_drive_leave_and_hand_back(browser, operator, robot):
    page = take_over(open_page(browser, operator.url))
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

    page = take_over(open_page(browser, operator.url))
    proposals = robot.attempt.proposals
    page.click("#hand_back")
    until(lambda: robot.attempt.proposals > proposals)
    page.keyboard.press("Escape")
    (result,) = robot.results.result(60)
    assert result.episode.outcome in (Outcome.STOPPED, Outcome.ASSISTED)
    assert result.episode.intervention.any() and not result.episode.intervention[0]


@pytest.fixture
def run(start, tmp_path):
    """Starts `run` with handoff, and returns its process and the page's address."""

    def launch(alarm_step, *options):
        Guard(OnlyAtFirst(), alarm_step).save(tmp_path / "guard.yaml")
        guard = ("--guard", tmp_path / "guard.yaml", "--score", "tests.sim.pages:OnlyAtFirst")
        common = ("--suite", "demo", "--tasks", 0, "--on-alarm", "handoff", "--out", tmp_path / "run")
        process = start("run", *common, *guard, *options, stderr=subprocess.PIPE, stdout=subprocess.PIPE)
        return process, line_with(process, "The operator's page").split()[-1]

    return launch


def line_with(process, words):
    return next(line for line in process.stderr if words in line)


def test_a_run_waits_for_the_page_and_shows_a_success(browser, run, tmp_path):
    process, url = run(1000, "--episodes", "3-3")
    line_with(process, "waits until the operator's page is open")
    page = open_page(browser, url)
    expect(page.locator("#progress")).to_have_text(re.compile(r"Episode 1 of 1 · step \d+ · \d+ steps left"))
    says(page, "The episode is over: success")
    says(page, "The run is over")
    assert process.wait(60) == 0
    says(page, "The run is over")


def test_an_abort_a_second_esc_and_running_out_of_steps(browser, run, tmp_path):
    process, url = run(3, "--episodes", 2, "--max-steps", 20, "--operator-timeout", 600)
    page = open_page(browser, url)
    says(page, ALARM)
    assert "at step 3" in line_with(process, "Take over on the page")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    says(page, "The episode is over: aborted")
    page.keyboard.press("Escape")
    take_over(page)
    expect(page.locator("#progress")).to_contain_text("Episode 2 of 2")
    expect(page.locator("#notice")).to_contain_text("only 17 steps left")
    assert_fits(page)
    page.keyboard.press("b")
    says(page, "The episode is over: out of steps")
    expect(page.locator("#endings li")).to_have_text(["2: out of steps", "1: aborted"])
    assert process.wait(60) == 0
    only_waited = read_episodes(tmp_path / "run").episodes[0]
    assert only_waited.waiting.any() and not run_totals([only_waited])["operator_step_share"]
    assert [episode.outcome for episode in read_episodes(tmp_path / "run").episodes] == [
        Outcome.STOPPED,
        Outcome.ASSISTED,
    ]


def test_an_episode_that_nobody_attended_is_played_again(browser, run, tmp_path):
    process, url = run(3, "--episodes", 1, "--operator-timeout", 1)
    page = open_page(browser, url)
    says(page, "The episode is over: nobody answered")
    page.click("#again")
    says(page, ALARM)
    expect(page.locator("#endings li")).to_have_text(["1: nobody answered"] * 2)
    process.send_signal(signal.SIGINT)
    says(page, "The run was interrupted")
    process.wait(60)
    assert [episode.ending for episode in read_episodes(tmp_path / "run").episodes] == ["nobody answered"]

    process, url = run(3, "--episodes", 1)
    page = take_over(open_page(browser, url))
    step = page.evaluate("link.update.robot.step")
    until(lambda: page.evaluate("link.update.robot.step") > step + 2)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    (episode,) = read_episodes(tmp_path / "run").episodes
    assert episode.ending == "interrupted" and (episode.intervention & ~episode.waiting).any()


def test_the_demo_saves_what_it_says_it_does(browser, start, tmp_path):
    process = start("demo", "--handoff", "--out", tmp_path, stderr=subprocess.PIPE, stdout=subprocess.PIPE)
    page = open_page(browser, line_with(process, "The operator's page").split()[-1])
    says(page, POLICY)
    page.keyboard.press("Escape")
    line_with(process, "aborted")
    process.send_signal(signal.SIGINT)
    line_with(process, "saved")
    (folder,) = tmp_path.iterdir()
    assert str(folder) in process.stdout.read()
    assert [episode.ending for episode in read_episodes(folder).episodes] == ["aborted"]
