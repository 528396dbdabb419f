"""The page of `serve --upstream` in Chromium, with real sockets to its robots and its policy server."""

import re
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import json_numpy
import msgpack
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from websockets.sync.client import connect

from scripts.chunk_server import chunk_server
from tests.serve.servers import serving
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
    show,
    updates_held_up,
)
from tests.sim.relay import Relay
from vla_guard import LIBERO, Guard, read_episodes
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.handoff import web
from vla_guard.serve import Robots, Server, Settings
from vla_guard.serve.restart import StateFile
from vla_guard.serve.upstream import Upstream, proxy_server
from vla_guard.serve.upstream.openpi import decode_array, encode_array

MOVE = [0.5, 0.25, 0, 0, 0, 0, 1]
HOLD = [0] * 6 + [1]
ALARM_STEP = 5
NOISE = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
# As hard to compress as a cluttered scene: 130 KB at full size, which is over three seconds at 40 KB/s.
CAMERA = np.array(Image.fromarray(NOISE).resize((640, 480)))


class RestsAtOnce(OnlyAtFirst):
    def is_finished(self):
        return self.steps >= 2


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, clock, tmp_path):
    """A server that can be stopped, and started again on the same port and folder."""
    policy = stack.enter_context(chunk_server(lambda _: np.array([MOVE], np.float32)))

    @contextmanager
    def running(port=0, upstream=policy, scorer=OnlyAtFirst, **options):
        options = {"on_alarm": "handoff", "hold_period": 0, "frames": True} | options
        settings = Settings(Guard(scorer(), ALARM_STEP, space=LIBERO), **options)
        with RunFolder(tmp_path / "run", {}) as folder, web.listen("127.0.0.1", port) as listener:
            robots = Robots(settings, folder, state_file=StateFile(tmp_path / "state.json"), clock=clock)
            server = proxy_server(Upstream(upstream, 1, None, 60), Server(robots))
            server.page.clock, runner = clock, server.runner()
            server.port, server.url = listener.getsockname()[1], server.page_url(listener)
            thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield server
            finally:
                runner.should_exit = True
                thread.join()

    return running


class Arm:
    """A client of openpi's protocol. With no name, it is known by its address."""

    def __init__(self, stack, server, name=None):
        url = f"ws://127.0.0.1:{server.port}/" + (f"?robot={name}" if name else "")
        self.link = stack.enter_context(connect(url, proxy=None, compression=None, open_timeout=60))
        self.link.recv(60)

    def step(self, task, count=1):
        """The last action that it gets, or None if it is refused."""
        for _ in range(count):
            self.link.send(msgpack.packb({"observation/image": encode_array(CAMERA), "prompt": task}))
            reply = self.link.recv(60)
        if isinstance(reply, str):
            return None
        return decode_array("actions", msgpack.unpackb(reply)["actions"])[0].tolist()

    def die(self):
        """With no goodbye, as when its process is killed."""
        self.link.socket.shutdown(socket.SHUT_RDWR)


def robots(page):
    return expect(page.locator("#robots button"))


def mark(page, task, button):
    item = look(page).locator("#attempts li", has_text=task)
    item.get_by_role("button", name=button).click()


def shown_attempts(page):
    """Each attempt's steps, task and result, under the name of its file."""
    return dict(
        page.evaluate(
            """[...attempts.children].map((item) => [
                item.title.split(":")[0],
                [...item.children[1].textContent.split(" · ").slice(1), item.children[2].textContent],
            ])"""
        )
    )


def test_the_folder_equals_what_the_page_showed_of_two_robots_on_a_slow_link(browser, serve, stack, tmp_path):
    with serve() as server:
        relay = Relay(server.url, rate=40_000)
        server.page.clock = lambda: relay.seconds
        page = open_page(browser, relay.url)
        left, right = Arm(stack, server, "left"), Arm(stack, server)
        left.step("cups", 2), right.step("towel", 3)
        robots(page).to_have_text(["leftrunning", "127.0.0.1running"])

        # A new instruction ends an attempt. It makes no second robot, and the attempt can still be marked.
        right.step("socks", 2)
        results(page).to_have_text(["not marked"])
        mark(page, "towel", "Failure")
        results(page).to_have_text(["failure"])
        mark(page, "towel", "Success")
        results(page).to_have_text(["success"])

        # Another robot's alarm has its reason and its countdown, and moves nothing on the page.
        assert right.step("socks", 4) == HOLD
        robots(page).to_have_text(["leftrunning", "127.0.0.1needs help (60 s)"])
        reason = server.robots.by_name["127.0.0.1"].verdict.reason
        expect(page.locator("#notice")).to_have_text(f"127.0.0.1 needs help (60 s): {reason}")
        expect(page.locator("#task")).to_have_text("cups")
        look(page).click("#success")
        says(page, "The attempt is over: success")
        expect(page.locator("#progress")).to_contain_text("not recording")
        look(page).click("#next")
        says(page, "Waiting for the robot's next episode")

        # Five presses of Take over are all taken, while the camera makes more than the link can carry.
        show(page, "127.0.0.1")
        for _ in range(5):
            for _ in range(4):
                right.step("socks", 2)
                look(page)
            page.keyboard.press("t")
            page.wait_for_function("() => !link.awaitsAnswer")
            assert page.locator("#refusal").text_content() == ""
            says(page, MINE)
            page.keyboard.press("d")
            look(page)
            assert right.step("socks")[1] > 0
            page.keyboard.press("p")
            says(page, ALARM)
        assert 0 < page.evaluate("camera.naturalWidth") < CAMERA.shape[1]
        look(page).keyboard.press("b")
        says(page, POLICY)
        assert right.step("socks") == MOVE
        look(page).click("#success")
        says(page, "The attempt is over: assisted, success")
        look(page).click("#next")

        right.step("shirt", 2)
        says(page, POLICY)
        right.die()
        robots(page).to_have_text(["leftbetween episodes", "127.0.0.1trouble"])
        expect(page.locator("#reason")).to_have_text("Its client has disconnected.")
        assert left.step("plates", ALARM_STEP + 1) == HOLD
        expect(page).to_have_title(re.compile("left needs help"))
        page.wait_for_function("() => [...attempts.querySelectorAll('img')].every((img) => img.naturalWidth)")
        before = shown_attempts(page)
        assert_fits(page)
    says(page, "The link is down: reconnecting")

    with serve(server.port) as server:
        server.page.clock = lambda: relay.seconds
        says(page, "Waiting for 127.0.0.1")
        robots(page).to_have_text(["leftstopped", "127.0.0.1not connected"])
        assert Arm(stack, server, "left").step("plates") is None
        assert Arm(stack, server).step("hat", ALARM_STEP + 1) == HOLD
        says(page, ALARM)
        page.keyboard.press("Escape")
        says(page, "The arm is stopped: aborted")
        look(page).click("#success")
        says(page, "The attempt is over: stopped, success (aborted)")
        expect(page.locator("#reason")).to_be_empty()
        # The restart ended two attempts, and one from before it is put right.
        mark(page, "shirt", "Failure")
        mark(page, "cups", "Clear")
        results(page).to_have_count(6)
        expect(page.locator("#attempts li", has_text="cups")).to_contain_text("not marked")
        expect(page.locator("#attempts")).not_to_contain_text("not saved")
        shown = shown_attempts(page)

    stored = {episode.name: episode for episode in read_episodes(tmp_path / "run").episodes}
    assert len(before) == 3 and before.keys() < shown.keys() == stored.keys()
    assert all(shown[name][:2] == [f"{len(episode)} steps", episode.task] for name, episode in stored.items())
    assert {e.task: (shown[name][2], e.outcome.value, e.success) for name, e in stored.items()} == {
        "towel": ("success", "success", True),
        "cups": ("not marked", "unlabelled", None),
        "socks": ("assisted, success", "assisted", True),
        "shirt": ("failure", "failure", False),
        "plates": ("stopped, not marked", "stopped", None),
        "hat": ("stopped, success (aborted)", "stopped", True),
    }


def test_a_press_lands_only_on_what_the_person_saw(browser, serve, stack):
    with serve(on_alarm="stop") as server:
        page, hostile = open_page(browser, server.url), "<img src=x onerror=alert(1)>"
        Arm(stack, server, "first")
        arm = Arm(stack, server, "second")
        assert arm.step(hostile, ALARM_STEP + 1) is None
        show(page, "second")
        page.reload()
        says(page, "Alarm: the guard has stopped the arm")
        expect(page.locator("#task")).to_have_text(hostile)
        assert page.locator("#take_over").is_hidden()

        # The second half of a double press would clear the next episode's alarm.
        look(page).click("#next")
        results(page).to_have_text(["stopped, not marked"])
        expect(page.locator("#attempts")).to_contain_text(hostile)
        assert arm.step("again", ALARM_STEP + 1) is None
        expect(page.locator("#task")).to_have_text("again")
        page.click("#next")
        expect(page.locator("#refusal")).to_contain_text("Not taken. The robot's state has just changed")
        page.click("#attempts button >> text=Success")
        expect(page.locator("#refusal")).to_contain_text("Not taken. The list has just moved")
        assert arm.step("again") is None

        look(page).click("#next")
        results(page).to_have_count(2)
        arm.step("one")
        expect(page.locator("#task")).to_have_text("one")
        with updates_held_up(look(page)):
            arm.step("two")
            page.click("#success")
            expect(page.locator("#refusal")).to_have_text("Not taken. Another episode has begun.")
        assert all(attempt.episode.success is None for attempt in server.robots.attempts.recent.values())


def test_a_finished_attempt_can_be_ended_and_is_no_success(browser, serve, stack, tmp_path):
    with serve(scorer=RestsAtOnce) as server:
        page, arm = open_page(browser, server.url), Arm(stack, server)
        arm.step("cups")
        says(page, POLICY)
        assert page.locator("#end").is_hidden()
        arm.step("cups")
        says(page, "The policy has come to rest")
        look(page).click("#end")
        says(page, "The attempt is over: not marked")
        expect(page).to_have_title("vla-guard operator")
        assert arm.step("cups") != MOVE
        assert [episode.success for episode in read_episodes(tmp_path / "run").episodes] == [None]


def test_a_robot_whose_attempt_ended_by_itself_can_still_be_paused(browser, serve, stack):
    with serve(scorer=RestsAtOnce, end_when_finished=True) as server:
        page, arm = open_page(browser, server.url), Arm(stack, server)
        assert arm.step("cups", 3) == MOVE
        results(page).to_have_text(["not marked"])
        expect(page.locator("#progress")).to_contain_text("not recording")
        look(page).keyboard.press("p")
        says(page, "Paused: the arm is holding still")
        assert arm.step("cups") == HOLD


def test_an_upstream_error_and_a_silent_client_are_not_shown_as_running(browser, serve, stack, clock):
    replies = iter([Response(status_code=500), Response(json_numpy.dumps(np.array(MOVE, float)))])
    policy = Starlette(routes=[Route("/act", lambda request: next(replies), methods=["POST"])])
    with serve(upstream=serving(stack, web.server_for(policy))) as server:
        page = open_page(browser, server.url)
        body = json_numpy.dumps({"image": NOISE, "instruction": "cups"})

        def act():
            return httpx.post(
                f"http://127.0.0.1:{server.port}/act", content=body, trust_env=False, timeout=60
            )

        assert act().status_code == 500
        robots(page).to_have_text(["127.0.0.1trouble"])
        expect(page.locator("#reason")).to_have_text("The policy server answered with status 500.")
        assert act().status_code == 200
        robots(page).to_have_text(["127.0.0.1running"])
        clock.now += 5
        robots(page).to_have_text(["127.0.0.1silent for 5 s"])
        expect(page.locator("#frozen")).to_have_text("No step from the robot for 5 s")
