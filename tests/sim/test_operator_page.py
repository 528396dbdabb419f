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
    look,
    open_page,
    results,
    says,
    take_over,
    until,
)
from vla_guard import Guard, read_episodes
from vla_guard.episodes import Outcome, Scene
from vla_guard.evaluation.totals import run_totals
from vla_guard.handoff import Control
from vla_guard.rollout import Job, Plan, play
from vla_guard.rollout.attended import AttendedRun
from vla_guard.rollout.listener import RunListener
from vla_guard.scoring import Scorer
from vla_guard.sim.interface import SensorRequest

PIPED = {"module": "tests.sim.still_clock", "stderr": subprocess.PIPE, "stdout": subprocess.PIPE}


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
    page.wait_for_function("() => camera.naturalWidth > 0")
    assert page.locator("progress").count() == 7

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

    page.keyboard.down("a")
    page.close()
    until(lambda: robot.attempt.control is Control.PAUSED and is_still(robot))
    after_steps(robot, 10)
    assert robot.attempt.observation.layout.holding

    page = take_over(open_page(browser, operator.url))
    proposals = robot.attempt.proposals
    look(page).click("#hand_back")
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
        process = start("run", *common, *guard, *options, **PIPED)
        return process, line_with(process, "The operator's page").split()[-1]

    return launch


def line_with(process, words):
    return next(line for line in process.stderr if words in line)


def test_a_run_waits_for_the_page_and_shows_a_success(browser, run, tmp_path):
    process, url = run(1000, "--episodes", "3-3")
    line_with(process, "waits until the operator's page is open")
    page = open_page(browser, url)
    says(page, "The run is over")
    results(page).to_have_text(["success"])
    expect(page.locator("#progress")).to_contain_text("Episode 1 of 1")
    assert process.wait(60) == 0


def test_an_abort_a_second_esc_and_running_out_of_steps(browser, run, tmp_path):
    process, url = run(3, "--episodes", 2, "--max-steps", 20, "--operator-timeout", 600)
    page = open_page(browser, url)
    says(page, ALARM)
    assert "at step 3" in line_with(process, "Take over on the page")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.locator("#progress")).to_contain_text("Episode 2 of 2")
    says(page, ALARM)
    page.keyboard.press("Escape")
    expect(page.locator("#refusal")).to_contain_text("only paused")
    take_over(page)
    # The reason for an alarm counts the same steps: the policy's, with the one that was withheld.
    expect(page.locator("#progress")).to_contain_text("the policy has taken 4 and has 17 left")
    expect(page.locator("#notice")).to_contain_text("only 17 steps left")
    assert_fits(page)
    look(page).keyboard.press("b")
    results(page).to_have_text(["assisted, failure", "stopped, failure (aborted)"])
    assert process.wait(60) == 0
    only_waited = read_episodes(tmp_path / "run").episodes[0]
    assert only_waited.waiting.any() and not run_totals([only_waited])["operator_step_share"]
    assert [episode.outcome for episode in read_episodes(tmp_path / "run").episodes] == [
        Outcome.STOPPED,
        Outcome.ASSISTED,
    ]


def test_an_episode_that_nobody_attended_is_played_again_or_skipped(browser, run, tmp_path):
    process, url = run(3, "--episodes", 2, "--operator-timeout", 1)
    page = open_page(browser, url)
    for number, key in ((1, "Enter"), (1, "x"), (2, None)):
        line_with(process, "Nobody answered")
        expect(look(page).locator("#again")).to_be_visible()
        says(page, "The attempt is over: stopped, failure (nobody answered)")
        expect(page.locator("#progress")).to_contain_text(f"Episode {number} of 2")
        expect(page).to_have_title(re.compile("needs help"))
        if key:
            page.keyboard.press(key)
    results(page).to_have_count(2)
    process.send_signal(signal.SIGINT)
    says(page, "The run was interrupted")
    process.wait(60)
    assert [episode.ending for episode in read_episodes(tmp_path / "run").episodes] == ["nobody answered"] * 2

    process, url = run(3, "--episodes", 2)
    page = take_over(open_page(browser, url))
    step = page.evaluate("link.robot.step")
    until(lambda: page.evaluate("link.robot.step") > step + 2)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    episode, _ = read_episodes(tmp_path / "run").episodes
    assert episode.ending == "interrupted" and (episode.intervention & ~episode.waiting).any()


def test_a_run_waits_after_an_unanswered_episode_that_was_steered(browser, operator):
    class TakesOverAtOnce(RunListener):
        def person_is_needed(self, episode, verdict):
            operator.board.receive("another page", {"request": "take_over"})

    page = open_page(browser, operator.url)
    plan = Plan("demo", guard=Guard(OnlyAtFirst(), 3), on_alarm="handoff", operator_timeout=0.1)
    run = AttendedRun([Job("live", Scene("demo", 0, 3, 0))], plan, operator, TakesOverAtOnce())
    played = []
    playing = threading.Thread(target=lambda: played.extend(run.results()), daemon=True)
    playing.start()
    until(lambda: operator.board.situation and operator.board.situation.control is Control.HUMAN)
    operator.board.leave("another page")
    expect(page.locator("#go_on")).to_be_visible()
    expect(page).to_have_title(re.compile("needs help"))
    assert playing.is_alive() and played[0].episode.steered
    page.keyboard.press("Enter")
    playing.join(60)
    assert not playing.is_alive()


def test_the_demo_saves_what_it_says_it_does(browser, start, tmp_path):
    process = start("demo", "--handoff", "--out", tmp_path, **PIPED)
    page = open_page(browser, line_with(process, "The operator's page").split()[-1])
    says(page, POLICY)
    page.keyboard.press("Escape")
    line_with(process, "aborted")
    process.send_signal(signal.SIGINT)
    line_with(process, "saved")
    (folder,) = tmp_path.iterdir()
    assert str(folder) in process.stdout.read()
    assert [episode.ending for episode in read_episodes(folder).episodes] == ["aborted"]
