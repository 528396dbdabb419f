"""What the tests of the operator's page share."""

import time

import pytest
from playwright.sync_api import expect

from vla_guard.scoring import Scorer

expect.set_options(timeout=90_000)

# The page drops a command that is a second old, and pauses on a stalled link. A busy machine can cause both.
live_page = pytest.mark.flaky(reruns=1)

ALARM, MINE, POLICY = "Alarm: the arm is holding still", "You have control", "The policy has control"


class OnlyAtFirst(Scorer):
    """Counts an episode's steps, and is quiet after a hand-back."""

    def reset(self):
        self.steps, self.weight = 0, 1

    def resume(self, steps):
        self.weight = 0

    def advance(self, action, entropy):
        self.steps += 1
        return self.steps * self.weight

    def settings(self):
        return {}


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def open_page(browser, url, script=""):
    page = browser.new_page(viewport={"width": 1366, "height": 650})
    page.add_init_script(script)
    page.goto(url)
    return page


def says(page, status):
    expect(page.locator("#status")).to_have_text(status)


def take_over(page):
    says(page, ALARM)
    page.keyboard.press("t")
    says(page, MINE)
    return page


def assert_fits(page):
    """At a laptop's size and half its width, nothing has to be scrolled to."""
    for width in (683, 1366):
        page.set_viewport_size({"width": width, "height": 650})
        hidden = page.evaluate(
            """[document.documentElement, panel, scene, words].map((part) =>
                Math.max(part.scrollHeight - part.clientHeight, part.scrollWidth - part.clientWidth))"""
        )
        assert hidden == [0] * 4
