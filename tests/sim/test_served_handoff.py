"""`serve --on-alarm handoff`, Chromium, and unmodified clients that drive the demo's scene."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import json_numpy
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.sim.pages import POLICY, OnlyAtFirst, assert_fits, live_page, open_page, says, take_over
from vla_guard import Guard, read_episodes
from vla_guard.episodes import Outcome

ALARM_STEP = 4
# A robot's name, its task and seed, and the key that the person taps with the axis that it moves.
ROBOTS = [("left", 0, 3, "r", 2), ("right", 1, 101, "d", 1)]
pytestmark = live_page


@pytest.fixture
def serve(start, tmp_path):
    def launch(*options):
        Guard(OnlyAtFirst(), ALARM_STEP).save(tmp_path / "guard.yaml")
        guard = ("--guard", tmp_path / "guard.yaml", "--score", "tests.sim.pages:OnlyAtFirst")
        common = ("--checkpoint", "demo", "--port", 0, "--record", tmp_path / "run")
        server = start("serve", *common, *guard, *options, stdout=subprocess.PIPE)
        return server, *(server.stdout.readline().split()[-1] for _ in range(2))

    return launch


def show(page, name):
    button = page.locator("#robots button", has_text=name)
    button.click()
    expect(button).to_have_attribute("aria-pressed", "true")


@pytest.mark.parametrize("count", [1, 2])
def test_alarm_hold_take_over_hand_back_and_success(browser, serve, tmp_path, count):
    server, url, page_url = serve("--on-alarm", "handoff", "--operator-timeout", 600)
    page, robots = open_page(browser, page_url), ROBOTS[:count]
    says(page, "Waiting for the robot")
    with ExitStack() as stack:
        clients = []
        for name, task, seed, *_ in robots:
            own_url = url if count == 1 else f"{url}?robot={name}"
            command = [sys.executable, Path(__file__).parent / "act_client.py", own_url, str(task), str(seed)]
            clients.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(clients[-1].kill)
        expect(page.locator("#robots button", has_text="needs help")).to_have_count(count)
        assert server.stdout.readline().startswith("Alarm: ")
        assert_fits(page)
        for name, *_, key, _ in robots:
            expect(page.locator("#robots button").first).to_contain_text("needs help")
            show(page, name if count > 1 else "127.0.0.1")
            take_over(page).keyboard.press(key)
            step = page.evaluate("link.update.robot.step")
            while page.evaluate("link.update.robot.step") < step + 4:
                page.wait_for_timeout(50)
            page.keyboard.press("b")
            says(page, POLICY)
        assert [client.wait(240) for client in clients] == [0] * count
    for name, *_ in robots:
        show(page, name if count > 1 else "127.0.0.1")
        expect(page.locator("#frozen")).to_contain_text("No step from the robot")
        if page.locator("#attempt").is_visible():
            # A busy machine made the client pause.
            page.check("#whole")
        page.click("#success")
        says(page, "The episode is over: success")

    episodes = sorted(read_episodes(tmp_path / "run").episodes, key=lambda episode: "blue" in episode.task)
    for episode, (*_, axis) in zip(episodes, robots, strict=True):
        assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
        flagged = np.flatnonzero(episode.intervention)
        assert flagged.tolist() == list(range(ALARM_STEP, flagged[-1] + 1)) and flagged[-1] < len(episode) - 1
        assert not episode.actions[episode.waiting, :6].any()
        steered = episode.actions[episode.intervention & ~episode.waiting, :6]
        assert np.flatnonzero(steered.sum(axis=0)).tolist() == [axis]


def test_the_page_asks_where_an_attempt_began_and_clears_a_stopped_robot(browser, serve, tmp_path):
    _, url, page_url = serve("--episode-gap", 2)
    hostile = "<img src=x onerror=alert(1)>"
    body = json_numpy.dumps({"image": np.full((96, 96, 3), 90, np.uint8), "instruction": hostile})
    client = httpx.Client(trust_env=False, timeout=60)

    def statuses(count):
        return [client.post(url, content=body).status_code for _ in range(count)]

    page = open_page(browser, page_url)
    statuses(3)
    expect(page.locator("#frozen")).to_contain_text("No step from the robot for 3 s")
    assert statuses(2) == [200, 200]
    expect(page.locator("#attempt")).to_contain_text("before step 3")
    expect(page.locator("#task")).to_have_text(hostile)
    assert page.locator("#success").is_disabled() and page.locator("#take_over").is_hidden()
    assert_fits(page)
    page.check("#since_pause")
    page.click("#success")
    says(page, "The episode is over: success")
    assert [len(episode) for episode in read_episodes(tmp_path / "run").episodes] == [2]

    assert statuses(1) == [409]
    page.click("#next")
    expect(page.locator("#next")).to_be_disabled()
    assert statuses(5) == [200] * 4 + [409]
    says(page, "Alarm: the guard has stopped the arm")
    page.click("#next")
    says(page, "The episode is over: stopped")
    assert statuses(1) == [200]
