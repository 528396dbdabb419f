"""`serve --on-alarm handoff`, Chromium, and unmodified clients that drive the demo's scene."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.sim.pages import POLICY, OnlyAtFirst, assert_fits, look, open_page, says, show, take_over
from vla_guard import Guard, read_episodes
from vla_guard.episodes import Outcome

ALARM_STEP = 4
# A robot's name, its task and seed, and the key that the person taps with the axis that it moves.
ROBOTS = [("left", 0, 3, "r", 2), ("right", 1, 101, "d", 1)]


@pytest.fixture
def serve(start, tmp_path):
    def launch(*options):
        Guard(OnlyAtFirst(), ALARM_STEP).save(tmp_path / "guard.yaml")
        guard = ("--guard", tmp_path / "guard.yaml", "--score", "tests.sim.pages:OnlyAtFirst")
        common = ("--checkpoint", "demo", "--space", "libero", "--port", 0, "--record", tmp_path / "run")
        server = start(
            "serve", *common, *guard, *options, module="tests.sim.still_clock", stdout=subprocess.PIPE
        )
        return server, *(server.stdout.readline().split()[-1] for _ in range(2))

    return launch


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
            show(page, name if count > 1 else "127.0.0.1")
            take_over(page).keyboard.press(key)
            step = page.evaluate("link.robot.step")
            while page.evaluate("link.robot.step") < step + 4:
                page.wait_for_timeout(50)
            look(page).keyboard.press("b")
            says(page, POLICY)
        assert [client.wait(240) for client in clients] == [0] * count
    for name, *_ in robots:
        show(page, name if count > 1 else "127.0.0.1")
        page.click("#success")
        says(page, "The attempt is over: assisted, success")
    expect(page.locator("#attempts")).not_to_contain_text("not saved")

    episodes = sorted(read_episodes(tmp_path / "run").episodes, key=lambda episode: "blue" in episode.task)
    for episode, (*_, axis) in zip(episodes, robots, strict=True):
        assert (episode.outcome, episode.success) == (Outcome.ASSISTED, True)
        flagged = np.flatnonzero(episode.intervention)
        assert flagged.tolist() == list(range(ALARM_STEP, flagged[-1] + 1)) and flagged[-1] < len(episode) - 1
        assert not episode.actions[episode.waiting, :6].any()
        steered = episode.actions[episode.intervention & ~episode.waiting, :6]
        assert np.flatnonzero(steered.sum(axis=0)).tolist() == [axis]
