"""The /act server on loopback, with clients that encode by json-numpy itself."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import json_numpy
import numpy as np
import pytest
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from scripts.serve_load import CLIENTS, replies, script
from tests.serve.servers import serving
from vla_guard import Guard, WindowScorer, openvla, read_episodes
from vla_guard.core.presets import BRIDGE, LIBERO
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.policies.tokens import ActionTokens
from vla_guard.scoring import TimerScorer
from vla_guard.serve import Robots, Server, Settings, model_server
from vla_guard.serve.wire import MAX_BODY
from vla_guard.sim.suites import checkpoint_location

IMAGE = np.random.default_rng(0).integers(0, 255, (120, 160, 3), dtype=np.uint8)
TASK = "put the red block on the plate"


@pytest.fixture(scope="module")
def model():
    return openvla.load(checkpoint_location("demo"), "cpu")


@pytest.fixture
def serve(model):
    """Starts a server whose guard, unless given, alarms at each episode's third action."""
    with ExitStack() as stack:

        def start(guard=None, on_alarm=None, space=None, record=None, token=None, **options):
            settings = Settings(guard or Guard(TimerScorer(), 2), on_alarm, space)
            server = model_server(model, Server(Robots(settings, record), token), **options)
            url = serving(stack, server.runner())
            client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
            client.server = server
            return client

        yield start


def act(client, path="/act", **fields):
    return client.post(path, content=json_numpy.dumps({"image": IMAGE, "instruction": TASK} | fields))


def statuses(client, count, **fields):
    return [act(client, **fields).status_code for _ in range(count)]


def test_an_unmodified_client_gets_the_models_action_in_both_encodings(serve, model):
    client, (expected,) = serve(), model.act([IMAGE], [TASK])
    np.testing.assert_array_equal(json_numpy.loads(act(client).text), expected.action)
    wrapped = client.post("/act", json={"encoded": json_numpy.dumps({"image": IMAGE, "instruction": TASK})})
    np.testing.assert_array_equal(json_numpy.loads(wrapped.json()), expected.action)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("callback", [None, lambda verdict: 1 / 0, lambda verdict: time.sleep(3600)])
def test_no_action_follows_an_alarm_whatever_the_callback_does(serve, callback):
    client = serve(Guard(TimerScorer(), 2, callback))
    answers = [act(client) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 409, 409]
    assert not any("__numpy__" in answer.text for answer in answers[2:])


def test_a_refusal_says_how_to_go_on_and_a_new_instruction_clears_nothing(serve):
    client = serve()
    assert statuses(client, 3) == [200, 200, 409]
    assert statuses(client, 1, instruction=TASK.upper() + ".") == [409]
    refusal = act(client, instruction="put the blue block on the plate")
    assert refusal.status_code == 409 and refusal.json()["verdict"]["alarm"]
    body = re.search(r"POST /reset with (\{.*?\})", refusal.json()["error"])[1]
    assert client.post("/reset", content=body).json() == {"ended": True}
    assert statuses(client, 1) == [200]


def test_an_empty_instruction_is_a_task_like_any_other(serve, model):
    client, (expected,) = serve(), model.act([IMAGE], [""])
    np.testing.assert_array_equal(json_numpy.loads(act(client, instruction="").text), expected.action)
    assert client.post("/reset", json={"instruction": ""}).json() == {"ended": True}


def test_an_unmodified_client_is_named_by_its_url(serve):
    client = serve()
    assert statuses(client, 3, path="/act?robot=left") == [200, 200, 409]
    assert statuses(client, 1, path="/act?robot=right") == [200]
    client.post("/reset?robot=left")
    assert statuses(client, 1, path="/act?robot=left") == [200]


@pytest.mark.parametrize("space", [LIBERO, BRIDGE], ids=["libero", "bridge"])
def test_a_hold_has_the_models_own_gripper_whatever_the_guard_reads(serve, space):
    client = serve(on_alarm="handoff", space=space)
    actions = [json_numpy.loads(act(client).text) for _ in range(4)]
    assert actions[1][:6].any()
    assert [action.tolist() for action in actions[2:]] == [[0] * 6 + [round(actions[1][6])]] * 2


def test_logging_an_alarm_changes_no_reply(serve):
    client = serve(on_alarm="log")
    assert len({act(client).text for _ in range(4)}) == 1
    assert act(client, verdict=True).json()["verdict"]["alarm"]


def test_a_request_carries_signals(serve, tmp_path):
    with RunFolder(tmp_path, {}) as folder:
        client = serve(record=folder)
        act(client, position=np.float32([1, 2, 3]), gripper_width=0.5, signals={"force": [4, 5]})
        client.post("/outcome", json={"success": True})
    (episode,) = read_episodes(tmp_path).episodes
    signals = {name: rows.tolist() for name, rows in episode.signals.items()}
    assert signals == {"position": [[1, 2, 3]], "gripper_width": [[0.5]], "force": [[4, 5]]}


def test_a_fault_spoils_only_its_own_episode_of_an_unguarded_recording(model, tmp_path, monkeypatch):
    with RunFolder(tmp_path, {}) as folder:
        client = TestClient(model_server(model, Server(Robots(Settings(), folder))).app)
        for fault in (None, "a stray token", None):
            act(client)
            with monkeypatch.context() as patch:
                patch.setattr(ActionTokens, "fault", lambda *_, fault=fault: fault)
                assert statuses(client, 1) == [409 if fault else 200]
            client.post("/outcome", json={"success": not fault})
            client.post("/reset")
    dataset = read_episodes(tmp_path)
    assert (len(dataset.episodes), len(dataset.labelled())) == (3, 2)


def test_named_robots_have_their_own_guards_and_resets(serve):
    client = serve()
    assert statuses(client, 3, robot="left") == [200, 200, 409]
    assert act(client, robot="right", verdict=True).json()["verdict"]["step"] == 0
    client.post("/reset", json={"robot": "left"})
    assert act(client, robot="left", verdict=True).json()["verdict"]["step"] == 0
    assert act(client, robot="right", verdict=True).json()["verdict"]["step"] == 1


def test_reported_episodes_can_calibrate(serve, cli, tmp_path):
    with RunFolder(tmp_path / "run", {}) as folder:
        client = serve(on_alarm="log", record=folder)
        for steps, success in ((2, True), (3, True), (5, False)):
            statuses(client, steps, robot="arm")
            assert client.post("/outcome", json={"robot": "arm", "success": success}).status_code == 200
        assert client.post("/outcome", json={"robot": "arm", "success": True}).status_code == 404
    assert sorted((len(e), e.success) for e in read_episodes("run").episodes) == [(2, 1), (3, 1), (5, 0)]
    assert cli("calibrate", "run", "--false-alarms", "40%", "--out", "guard.yaml").status == 0


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 400),
        (b"[1]", 400),
        (b"[" * 100_000, 400),
        (b'{"encoded": 5}', 400),
        (json_numpy.dumps({"image": IMAGE}), 400),
        (json_numpy.dumps({"image": IMAGE / 255, "instruction": TASK}), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": TASK}).replace("|u1", "|O"), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": TASK, "unnorm_key": "bridge_orig"}), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": 5}), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": TASK, "position": [1, 2]}), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": TASK, "joints": "straight"}), 400),
        (json_numpy.dumps({"image": IMAGE, "instruction": TASK, "signals": {"image": 1}}), 400),
        (iter([b" " * (MAX_BODY + 1)]), 413),
    ],
    ids=range(13),
)
def test_a_bad_request_has_a_real_status_and_is_no_step(serve, content, status):
    client = serve()
    answer = client.post("/act", content=content)
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert statuses(client, 3) == [200, 200, 409]


def test_the_token_and_web_pages(serve):
    client = serve(token="secret")
    assert [act(client, path).status_code for path in ("/act", "/act?token=no", "/act?token=secret")] == [
        401,
        401,
        200,
    ]
    client.headers["Authorization"] = "Bearer secret"
    assert act(client).status_code == 200
    client.headers["Origin"] = "http://localhost:1"
    assert act(client).status_code == 403


def test_eight_clients_at_once_get_what_each_gets_alone(serve):
    url = str(serve(Guard(WindowScorer(100), 0.1)).base_url)
    scripts = [script(client, 20) for client in range(CLIENTS)]
    alone = [replies(url, requests) for requests in scripts]
    with ThreadPoolExecutor(CLIENTS) as pool:
        assert list(pool.map(replies, [url] * CLIENTS, scripts)) == alone
    assert {status for answers in alone for status, _ in answers} == {200, 400, 409}


def test_waiting_clients_share_a_forward_pass_and_get_their_own_rows(serve, model, monkeypatch):
    images, sizes, act_on = [IMAGE // (n + 1) for n in range(4)], [], model.act
    expected = [act_on([image], [TASK])[0].entropy for image in images]

    def slowly(images, *arguments, **options):
        sizes.append(len(images))
        while len(sizes) == 1 and len(client.server.robots.by_name) < 4:
            time.sleep(0.01)
        return act_on(images, *arguments, **options)

    monkeypatch.setattr(model, "act", slowly)
    client = serve(batch_size=4)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: act(client, image=images[n], robot=str(n), verdict=True), range(4)))
    assert len(sizes) <= 2
    np.testing.assert_allclose(
        [answer.json()["verdict"]["entropy"] for answer in answers], expected, atol=1e-3
    )


def test_the_command_serves_on_loopback():
    command = [sys.executable, "-m", "vla_guard", "serve", "--checkpoint", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            assert act(httpx.Client(trust_env=False, timeout=60), url).status_code == 200
        finally:
            server.kill()


def test_the_servers_page_needs_its_own_token_and_origin(serve):
    client = serve(token="secret")
    token = client.server.page.token
    assert [client.get(f"/operator?token={given}").status_code for given in ("secret", token)] == [403, 200]
    assert act(client, f"/act?token={token}").status_code == 401
    origin = str(client.base_url).rstrip("/")
    live = origin.replace("http", "ws") + "/live?token="
    for given, source in ((token, "http://localhost:1"), (token, None), ("secret", origin)):
        with pytest.raises(InvalidStatus):
            connect(live + given, origin=source, proxy=None)
    with connect(live + token, origin=origin, proxy=None) as link:
        assert json.loads(link.recv(10))["update"]["robots"] == []
