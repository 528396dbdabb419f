"""`serve --upstream` between real clients and servers on loopback."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import httpx
import json_numpy
import numpy as np
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from websockets.exceptions import ConnectionClosed, InvalidStatus

from scripts.chunk_server import METADATA, chunk_server
from scripts.synthetic import make_dataset
from vla_guard import BRIDGE, LIBERO, ActionSpace, Guard, InputError, calibrate, read_episodes
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.handoff import web
from vla_guard.scoring import TimerScorer
from vla_guard.serve import Settings
from vla_guard.serve.upstream import Upstream, proxy_server
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader, find_picture, flatten
from vla_guard.serve.upstream.openpi import decode_array, encode_array

IMAGE = np.zeros((16, 16, 3), np.uint8)
STATE = np.array([0.1, 0.2, 0.3, 3, 0, 0, 0.04, -0.03])
OBSERVATION = {"observation/image": IMAGE, "observation/state": STATE, "prompt": "lift"}
CHUNK = np.tile(np.float32([0.5] * 6 + [1]), (10, 1))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def openpi(monkeypatch, stack):
    """Connects openpi's own client."""
    if not os.environ.get("VLA_GUARD_OPENPI_CLIENT"):
        pytest.skip("set VLA_GUARD_OPENPI_CLIENT to a folder holding openpi-client (docs/development.md)")
    monkeypatch.syspath_prepend(os.environ["VLA_GUARD_OPENPI_CLIENT"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    def connect(address, api_key=None):
        client = WebsocketClientPolicy(address.replace("http", "ws"), api_key=api_key)
        stack.callback(client._ws.close)
        return client

    return connect


def serving(stack, app):
    listener, runner = web.listen("127.0.0.1", 0), web.server_for(app, 1 << 24)
    threading.Thread(target=runner.run, args=([listener],), daemon=True).start()
    stack.callback(setattr, runner, "should_exit", True)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def proxy(stack, url, alarm_at=10, chunk_steps=5, timeout=30, record=None, token=None, **settings):
    settings = Settings(**{"guard": Guard(TimerScorer(), alarm_at), **settings})
    upstream = Upstream(url, chunk_steps, timeout=timeout)
    return serving(stack, proxy_server(upstream, settings, record=record, token=token).app)


def post(url, **options):
    return httpx.post(url, trust_env=False, timeout=60, **options)


def test_openpis_client_drives_the_demos_scene_with_the_same_bytes_until_the_alarm(openpi, stack):
    from vla_guard import openvla, to_executed
    from vla_guard.episodes import Scene
    from vla_guard.sim import SensorRequest, open_simulator
    from vla_guard.sim.suites import checkpoint_location

    model = openvla.load(checkpoint_location("demo"), "cpu")
    robot = open_simulator("demo", SensorRequest())
    stack.callback(robot.close)

    def policy(observation):
        image = decode_array("image", observation["observation/image"])
        return np.tile(to_executed(model.act([image], [observation["prompt"]])[0].action), (10, 1))

    def drive(address):
        client, frames = openpi(address), []
        receive = client._ws.recv
        client._ws.recv = lambda: frames.append(receive()) or frames[-1]
        prompt, seen = robot.reset(Scene("demo", 0, 0, 0))
        positions = []
        for _ in range(12):
            state = np.r_[seen.position, 0, 0, 0, seen.gripper_width / 2, -seen.gripper_width / 2]
            observation = {"observation/image": seen.image, "observation/state": state, "prompt": prompt}
            try:
                chunk = client.infer(observation)["actions"]
            except RuntimeError:
                continue
            for action in chunk[:2]:
                seen = robot.step(action)
            positions.append(seen.position)
        return client.get_server_metadata(), frames, positions

    upstream = stack.enter_context(chunk_server(policy))
    _, expected, free = drive(upstream)
    metadata, frames, guarded = drive(proxy(stack, upstream, alarm_at=17, chunk_steps=2))
    assert metadata == METADATA and frames[:8] == expected[:8]
    assert all(isinstance(frame, str) and "POST /reset" in frame for frame in frames[8:])
    np.testing.assert_array_equal(guarded, free[:8])
    assert np.linalg.norm(guarded[-1] - guarded[0]) > 0.03


def test_an_alarm_outlasts_a_reconnection_and_a_new_prompt_until_a_reset(openpi, stack):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: CHUNK)), alarm_at=7)
    client = openpi(address)
    client.infer(OBSERVATION)
    for asking, prompt in ((client, "lift"), (openpi(address), "lift"), (openpi(address), "drop")):
        with pytest.raises(RuntimeError, match="The guard stopped"):
            asking.infer(OBSERVATION | {"prompt": prompt})
    post(f"{address}/reset")
    np.testing.assert_array_equal(client.infer(OBSERVATION)["actions"], CHUNK)


def test_handoff_answers_with_a_whole_chunk_of_holds(openpi, stack):
    space = ActionSpace([*"abcdef", "jaw"], absolute=True, grippers={"jaw": (0, 60)}, speeds=[1] * 6)
    chunk = np.arange(70, dtype=np.float32).reshape(10, 7)
    upstream = stack.enter_context(chunk_server(lambda _: chunk))
    client = openpi(proxy(stack, upstream, alarm_at=7, on_alarm="handoff", space=space))
    client.infer(OBSERVATION)
    for _ in range(2):
        reply = client.infer(OBSERVATION)
        np.testing.assert_array_equal(reply["actions"], np.tile(chunk[4], (10, 1)), strict=True)
        assert "server_timing" in reply


def test_the_executed_steps_and_the_state_are_recorded(openpi, stack, tmp_path):
    chunk = CHUNK * np.linspace(0.1, 1, 10, dtype=np.float32)[:, None]
    folder = stack.enter_context(RunFolder(tmp_path, {}))
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: chunk)), guard=None, record=folder)
    client = openpi(address)
    client.infer(OBSERVATION), client.infer(OBSERVATION)
    assert post(f"{address}/outcome", json={"success": True}).status_code == 200
    data = read_episodes(tmp_path)
    (episode,) = data.labelled()
    np.testing.assert_array_equal(episode.actions, np.tile(chunk[:5], (2, 1)))
    np.testing.assert_allclose(episode.position, [STATE[:3]] * 10)
    np.testing.assert_allclose(episode.signals["gripper_width"], 0.07)
    assert data.chunk_steps == 5


def test_keys_and_errors_pass_through(openpi, stack):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: 1 / 0, api_key="secret")), token="ours")
    for url, key in ((f"{address}?token=ours", "wrong"), (address, "secret")):
        with pytest.raises(InvalidStatus, match="401"):
            openpi(url, key)
    with pytest.raises(RuntimeError, match=r"server:\nTraceback(.|\n)*ZeroDivisionError"):
        openpi(f"{address}?token=ours", "secret").infer(OBSERVATION)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_server_that_hangs_or_dies_yields_no_stale_action(openpi, stack):
    answered_late = threading.Event()

    def policy(observation):
        if observation["prompt"] == "hang":
            time.sleep(1.5)
            answered_late.set()
        elif observation["prompt"] == "die":
            raise SystemExit
        return CHUNK * (observation["prompt"] == "lift")

    address = proxy(stack, stack.enter_context(chunk_server(policy)), timeout=1)
    for prompt, cause in (("hang", "did not answer in time"), ("die", "is gone|in time")):
        client = openpi(address)
        with pytest.raises(RuntimeError, match=cause):
            client.infer(OBSERVATION | {"prompt": prompt})
        answered_late.wait()
        with pytest.raises(ConnectionClosed):
            client.infer(OBSERVATION)
    np.testing.assert_array_equal(openpi(address).infer(OBSERVATION)["actions"], CHUNK)


@pytest.mark.parametrize(
    ("chunk", "options", "cause"),
    [
        (CHUNK, {"chunk_steps": None}, "--chunk-steps"),
        (CHUNK[:3], {}, "5 or more"),
        (CHUNK[None], {}, "not .actions, axes."),
        (CHUNK[:, :6], {"space": LIBERO}, "has 7 axes"),
        (np.vstack([CHUNK, np.full(7, np.nan)]), {"on_alarm": "log"}, "NaN"),
    ],
)
def test_a_chunk_that_cannot_be_judged_is_not_passed_on(openpi, stack, chunk, options, cause):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: chunk)), **options)
    with pytest.raises(RuntimeError, match=cause):
        openpi(address).infer(OBSERVATION)


def test_a_guard_serves_only_the_chunk_steps_that_it_was_calibrated_for():
    guard = calibrate(replace(make_dataset(32).without_entropy(), chunk_steps=5)).guard
    with pytest.raises(InputError, match="calibrated for 5 actions of each chunk, not 8"):
        proxy_server(Upstream("ws://127.0.0.1:1", 8), Settings(guard))


def act_server(stack, replies):
    """Answers as OpenVLA's and OpenVLA-OFT's servers do, with each of `replies` in turn."""
    replies = iter(replies)

    async def act(request):
        wrapped, reply = "encoded" in await request.json(), next(replies)
        text = json_numpy.dumps(reply)
        return Response(json.dumps(text) if wrapped and not isinstance(reply, str) else text)

    return serving(stack, Starlette(routes=[Route("/act", act, methods=["POST"])]))


def act(address, wrapped=False):
    body = json_numpy.dumps({"full_image": IMAGE, "state": STATE, "instruction": "lift"})
    return post(f"{address}/act", content=json.dumps({"encoded": body}) if wrapped else body)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (np.array([0.5] * 6 + [254 / 255]), {"chunk_steps": None, "alarm_at": 1}),
        ([np.array([0.5] * 6 + [1.0])] * 8, {"chunk_steps": 8, "alarm_at": 8, "space": BRIDGE}),
    ],
    ids=["openvla", "oft"],
)
def test_act_passes_bytes_and_errors_then_holds_in_the_policys_own_form(stack, reply, options, wrapped):
    upstream = act_server(stack, [reply, "error", reply, reply])
    guard = Guard(TimerScorer(), options["alarm_at"], space=LIBERO)
    address = proxy(stack, upstream, guard=guard, on_alarm="handoff", **options)
    expected = act(upstream, wrapped).content
    assert act(address, wrapped).json() == "error"
    assert act(address, wrapped).content == expected
    held = act(address, wrapped)
    hold = json_numpy.loads(held.json() if wrapped else held.text)
    assert type(hold) is type(reply)
    np.testing.assert_array_equal(hold, np.broadcast_to([0] * 6 + [1], np.shape(reply)))


def test_an_act_server_that_is_gone_hangs_or_talks_nonsense_gives_no_action(stack):
    with web.listen("127.0.0.1", 0) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert act(proxy(stack, url, timeout=0.3)).status_code == 504
    assert act(proxy(stack, url)).status_code == 502
    assert act(proxy(stack, act_server(stack, [{"move": [1]}]))).status_code == 502


def test_a_persons_motion_is_not_repeated_in_the_rest_of_a_chunk():
    codec = ChunkCodec(2, LIBERO, None)
    codec.steps(CHUNK)
    assert codec.answer(CHUNK[:2]).tolist() == [*CHUNK[:2].tolist(), *[[0] * 6 + [1]] * 8]


@pytest.mark.parametrize(
    ("observation", "sizes"),
    [
        ({"observation/state": STATE}, {"position": 3, "gripper_width": 1}),
        ({"state": np.ones(14)}, {"joints": 14}),
        ({"observation": {"state": np.r_[np.ones(6), 0, 1]}}, {"joints": 8}),
        ({"observation/joint_position": np.ones(7), "position": np.ones(3)}, {"joints": 7, "position": 3}),
    ],
    ids=["libero", "aloha", "bridge", "droid"],
)
def test_the_state_is_found(observation, sizes):
    signals = StateReader("auto").signals(flatten(observation), lambda name, value: value)
    assert {name: np.size(values) for name, values in signals.items()} == sizes


def test_the_page_gets_the_main_camera_however_it_is_sent():
    cameras = {"cam_left_wrist": np.zeros((3, 8, 9), np.uint8), "cam_high": np.ones((3, 4, 5), np.uint8)}
    fields = flatten({"images": {name: encode_array(image) for name, image in cameras.items()}})
    assert find_picture(fields, decode_array).shape == (4, 5, 3)


def test_the_command_needs_no_torch(openpi, stack):
    upstream = stack.enter_context(chunk_server(lambda _: CHUNK))
    program = "import sys; sys.modules['torch'] = None; from vla_guard.cli import main; sys.exit(main())"
    options = ["serve", "--upstream", upstream, "--chunk-steps", "5", "--port", "0"]
    with subprocess.Popen(
        [sys.executable, "-c", program, *options], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            client = openpi(run.stdout.readline().split()[1])
            np.testing.assert_array_equal(client.infer(OBSERVATION)["actions"], CHUNK)
        finally:
            run.kill()


def test_a_reply_that_the_client_gave_up_on_does_not_become_the_hold(stack):
    def replies():
        yield np.array([14.0, 0])
        time.sleep(1)
        yield np.array([19.0, 100])
        yield np.array([np.nan, 0])

    space = ActionSpace(["pan", "jaw"], absolute=True, grippers={"jaw": (100, 0)}, speeds=[1])
    address = proxy(stack, act_server(stack, replies()), chunk_steps=None, on_alarm="handoff", space=space)
    act(address)
    with pytest.raises(httpx.TimeoutException):
        httpx.post(f"{address}/act", json={"instruction": "lift"}, timeout=0.2, trust_env=False)
    assert json_numpy.loads(act(address).text).tolist() == [14, 0]
