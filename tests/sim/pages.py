"""What the tests of the operator's page share.

The page's clock stands still unless a test moves it, as does the server's, so a busy machine changes nothing.
"""

import time
from contextlib import contextmanager

from playwright.sync_api import expect

from vla_guard.scoring import Scorer

expect.set_options(timeout=90_000)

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
    page.add_init_script(f"now = 0; performance.now = () => now; {script}")
    page.goto(url)
    return page


def says(page, status):
    expect(page.locator("#status")).to_have_text(status)


def look(page):
    """The person takes in what the page shows, and two more updates arrive."""
    page.evaluate(
        """() => new Promise((done) => {
            link.heardAt = now += TIME_TO_SEE;
            let updates = 0;
            link.onChange = (update) => {
                draw(update);
                if (update && ++updates === 2) done();
            };
        })"""
    )
    return page


@contextmanager
def updates_held_up(page):
    """The next update is slow to arrive, so the page goes on showing the one before."""
    page.evaluate(
        """held = null;
        link.receive = (sent) => sent.update ? held = sent : Link.prototype.receive.call(link, sent);
        0"""
    )
    page.wait_for_function("() => held")
    yield
    page.evaluate("delete link.receive; link.receive(held)")


def show(page, name):
    button = page.locator("#robots button", has_text=name)
    button.click()
    page.wait_for_function("(name) => link.robot?.name === name", arg=name)


def results(page):
    """The words on each recent attempt, the newest first."""
    return expect(page.locator("#attempts .result"))


def take_over(page):
    says(page, ALARM)
    page.keyboard.press("t")
    says(page, MINE)
    return page


def assert_fits(page):
    """On a laptop nothing has to be scrolled to, and in a narrow window nothing lies off to the side."""
    for width in (400, 683, 1366):
        page.set_viewport_size({"width": width, "height": 650})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    hidden = page.evaluate(
        "[document.documentElement, panel, scene, words].map((part) => part.scrollHeight - part.clientHeight)"
    )
    assert hidden == [0] * 4, hidden
