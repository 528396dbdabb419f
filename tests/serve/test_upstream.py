"""`serve --upstream` between real clients and servers on loopback."""

import json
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
from tests.serve.servers import post, proxy, serving
from vla_guard import LIBERO, ActionSpace, Guard, InputError, calibrate, read_episodes
from vla_guard.core.presets import OPENVLA
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.handoff import web
from vla_guard.scoring import TimerScorer
from vla_guard.serve.upstream.chunks import ChunkCodec
from vla_guard.serve.upstream.observation import StateReader, find_picture, flatten
from vla_guard.serve.upstream.openpi import decode_array, encode_array

IMAGE = np.zeros((16, 16, 3), np.uint8)
STATE = np.array([0.1, 0.2, 0.3, 3, 0, 0, 0.04, -0.03])
OBSERVATION = {"observation/image": IMAGE, "observation/state": STATE, "prompt": "lift"}
CHUNK = np.tile(np.float32([0.5] * 6 + [1]), (10, 1))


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
    for prompt in ("lift", "lift", "drop"):
        with pytest.raises(RuntimeError, match="The guard stopped"):
            client.infer(OBSERVATION | {"prompt": prompt})
        client._ws.close()
        client = openpi(address)
    post(f"{address}/reset")
    np.testing.assert_array_equal(client.infer(OBSERVATION)["actions"], CHUNK)


def test_the_executed_steps_and_the_state_are_recorded(openpi, stack, tmp_path):
    chunk = CHUNK * np.linspace(0.1, 1, 10, dtype=np.float32)[:, None]
    folder = stack.enter_context(RunFolder(tmp_path, {}))
    address = proxy(
        stack, stack.enter_context(chunk_server(lambda _: chunk)), guard=None, record=folder, state="libero"
    )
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
        proxy(ExitStack(), "ws://127.0.0.1:1", chunk_steps=8, guard=guard)


def act_server(stack, replies):
    """Answers as OpenVLA's and OpenVLA-OFT's servers do, with each of `replies` in turn."""
    replies = iter(replies)

    async def act(request):
        wrapped, reply = "encoded" in await request.json(), next(replies)
        text = json_numpy.dumps(reply)
        return Response(json.dumps(text) if wrapped and not isinstance(reply, str) else text)

    return serving(stack, web.server_for(Starlette(routes=[Route("/act", act, methods=["POST"])])))


def act(address, wrapped=False):
    body = json_numpy.dumps({"full_image": IMAGE, "state": STATE, "instruction": "lift"})
    return post(f"{address}/act", content=json.dumps({"encoded": body}) if wrapped else body)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (np.array([0.5] * 6 + [254 / 255]), {"chunk_steps": None, "alarm_at": 1}),
        ([np.array([0.5] * 6 + [1.0])] * 8, {"chunk_steps": 8, "alarm_at": 8}),
    ],
    ids=["openvla", "oft"],
)
def test_act_passes_bytes_and_errors_then_holds_in_the_policys_own_form(stack, reply, options, wrapped):
    upstream = act_server(stack, [reply, "error", reply, reply])
    guard = Guard(TimerScorer(), options["alarm_at"], space=LIBERO)
    address = proxy(stack, upstream, guard=guard, on_alarm="handoff", space=OPENVLA, **options)
    expected = act(upstream, wrapped).content
    assert act(address, wrapped).json() == "error"
    assert act(address, wrapped).content == expected
    held = act(address, wrapped)
    hold = json_numpy.loads(held.json() if wrapped else held.text)
    assert type(hold) is type(reply)
    np.testing.assert_array_equal(hold, np.array(reply) * ([0] * 6 + [1]))


def test_an_act_server_that_is_gone_hangs_or_talks_nonsense_gives_no_action(stack):
    with web.listen("127.0.0.1", 0) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert act(proxy(stack, url, timeout=0.3)).status_code == 504
    assert act(proxy(stack, url)).status_code == 502
    assert act(proxy(stack, act_server(stack, [{"move": [1]}]))).status_code == 502


def test_a_persons_motion_is_not_repeated_in_the_rest_of_a_chunk():
    codec = ChunkCodec(2, LIBERO)
    codec.read(CHUNK)
    assert codec.answer(CHUNK[:2]).tolist() == [*CHUNK[:2].tolist(), *[[0] * 6 + [1]] * 8]


FRANKA = np.array([0, -0.6, 0, -2.5, 0, 1.9, 0.01, 0])
DROID = {"observation/joint_position": FRANKA[:7], "observation/gripper_position": FRANKA[7:]}


@pytest.mark.parametrize(
    ("layout", "observation", "sizes", "unused"),
    [
        ("libero", {"observation/state": STATE}, {"position": 3, "gripper_width": 1}, 0),
        ("joints", {"observation": {"state": FRANKA}}, {"joints": 8}, 0),
        ("droid", DROID, {"joints": 7, "gripper_width": 1}, 0),
        (None, DROID | {"position": np.ones(3)}, {"joints": 7, "position": 3}, 1),
        (None, {"state": FRANKA}, {}, 1),
        ("none", {"state": FRANKA, "joints": FRANKA}, {}, 0),
    ],
)
def test_the_state_is_read_as_declared_and_what_is_unused_is_named_once(layout, observation, sizes, unused):
    said = []
    reader = StateReader(layout, None, said.append)
    for _ in range(2):
        signals = reader.signals(flatten(observation), lambda name, value: value)
    assert ({name: np.size(values) for name, values in signals.items()}, len(said)) == (sizes, unused)


def test_gr00ts_act_is_refused_by_name(stack):
    answer = post(f"{proxy(stack, act_server(stack, []))}/act", json={"observation": {"state.arm": [0]}})
    assert answer.status_code == 400 and "GR00T" in answer.text


def test_a_simulators_guard_must_be_told_what_an_act_server_sends(stack):
    with pytest.raises(InputError, match="--space openvla"):
        proxy(stack, "http://127.0.0.1:1", chunk_steps=None, guard=Guard.load("libero_10"))


def test_the_page_gets_the_main_camera_however_it_is_sent():
    cameras = {"cam_left_wrist": np.zeros((3, 8, 9), np.uint8), "cam_high": np.ones((3, 4, 5), np.uint8)}
    fields = flatten({"images": {name: encode_array(image) for name, image in cameras.items()}})
    assert find_picture(fields, decode_array).shape == (4, 5, 3)


def test_the_command_needs_no_torch(openpi, stack):
    upstream = stack.enter_context(chunk_server(lambda _: CHUNK))
    program = """
import sys
class NoTorch:
    def find_spec(name, *unused):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch)
from vla_guard.cli import main
sys.exit(main())
"""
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
        yield np.array([0.5, 0])
        time.sleep(1)
        yield np.array([0.5, 100])
        yield np.array([np.nan, 0])

    space = ActionSpace(["pan", "jaw"], absolute=False, grippers={"jaw": (100, 0)}, speeds=[1])
    address = proxy(stack, act_server(stack, replies()), chunk_steps=None, on_alarm="handoff", space=space)
    act(address)
    with pytest.raises(httpx.TimeoutException):
        httpx.post(f"{address}/act", json={"instruction": "lift"}, timeout=0.2, trust_env=False)
    assert json_numpy.loads(act(address).text).tolist() == [0, 0]
