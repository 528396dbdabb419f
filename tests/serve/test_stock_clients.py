"""openpi's real client, used as each of its three examples uses it."""

import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from scripts.chunk_server import METADATA, chunk_server
from tests.serve.servers import post, proxy
from vla_guard import Guard, read_episodes
from vla_guard.core.presets import ALOHA, DROID
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.scoring import TimerScorer
from vla_guard.serve.upstream.openpi import decode_array

IMAGE = np.zeros((16, 16, 3), np.uint8)
CHUNK = np.tile([0.5] * 6 + [1], (10, 1))
OBSERVATION = {"observation/image": IMAGE, "prompt": "lift"}
ALOHA_HOME = np.array([0, -0.96, 1.16, 0, -0.3, 0, 1] * 2)


def reaching(observation):
    """Fifty targets that lead away from where the arms are, with the grippers open."""
    step = np.array([0.004] * 6 + [0]).tolist() * 2
    return decode_array("state", observation["state"]) + np.arange(1, 51)[:, None] * step


class Aloha:
    """The environment of examples/aloha_real, with ideal arms."""

    def __init__(self):
        self.largest_move = 0.0
        self.reset()

    def reset(self):
        self.joints = ALOHA_HOME

    def is_episode_complete(self):
        return False

    def get_observation(self):
        return {"state": self.joints, "images": {"cam_high": IMAGE.transpose(2, 0, 1)}}

    def apply_action(self, action):
        self.largest_move = max(self.largest_move, np.abs(action["actions"] - self.joints).max())
        self.joints = action["actions"]


def run_aloha(client, arms, episodes, steps):
    """openpi's own runtime, with 25 actions of each chunk as its broker hands them out."""
    from openpi_client.runtime.runtime import Runtime

    queue = []

    def get_action(observation):
        if not queue:
            queue.extend(client.infer(observation)["actions"][:25])
        return {"actions": queue.pop(0)}

    agent = SimpleNamespace(get_action=get_action, reset=queue.clear)
    Runtime(arms, agent, [], num_episodes=episodes, max_episode_steps=steps).run()


@pytest.mark.parametrize("client_waits", [True, False])
def test_aloha_is_held_and_never_thrown_back_after_it_homes(openpi, stack, client_waits):
    options = {"space": ALOHA, "state": "joints", "on_alarm": "handoff", "client_waits": client_waits}
    address = proxy(stack, stack.enter_context(chunk_server(reaching)), 60, 25, **options)
    arms, cause = Aloha(), "client has moved it" if client_waits else "is not known"
    with pytest.raises(RuntimeError, match=cause):
        run_aloha(openpi(address), arms, episodes=2, steps=150)
    assert arms.largest_move == pytest.approx(0.004)


def test_droid_records_each_instruction_and_a_pause_sends_zero_velocities(openpi, stack, tmp_path):
    chunk = np.tile([0.3] * 7 + [0.9], (10, 1))
    folder = stack.enter_context(RunFolder(tmp_path, {}))
    options = {
        "space": DROID,
        "state": "droid",
        "on_alarm": "handoff",
        "client_waits": True,
        "record": folder,
    }
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: chunk)), 30, 8, **options)
    host, _, port = address.removeprefix("http://").partition(":")
    client = openpi(host, port=port)
    for prompt, requests in (("open the drawer", 2), ("wipe the table", 5)):
        for number in range(requests):
            state = {
                "observation/joint_position": np.zeros(7),
                "observation/gripper_position": [0.6 * bool(number)],
            }
            actions = client.infer({"observation/exterior_image_1_left": IMAGE, "prompt": prompt, **state})[
                "actions"
            ]
            assert actions.shape == (10, 8)
    assert actions.tolist() == [[0] * 7 + [0.9]] * 10
    post(f"{address}/reset")
    episodes = read_episodes(tmp_path).episodes
    assert sorted((len(e), e.outcome.value) for e in episodes) == [(16, "unlabelled"), (40, "stopped")]


def test_the_manuals_lines_for_openpis_libero_loop(openpi, stack, tmp_path, monkeypatch):
    """The loop has the shape of examples/libero/main.py, and the marked lines are the manual's own."""
    page = (Path(__file__).parents[2] / "docs" / "upstream.md").read_text()
    added = [
        line[1:]
        for line in re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].splitlines()
        if line[0] == "+"
    ]
    imports, load, reset, *judge = added
    program = "\n".join(
        [
            imports,
            "def eval_libero():",
            load,
            "    for task_description in ['lift']:",
            "        for episode_idx in range(3):",
            "            action_plan, t = [], 0",
            reset,
            "            while t < 220:",
            "                try:",
            "                    if not action_plan:",
            "                        action_chunk = client.infer(OBSERVATION)['actions']",
            *judge,
            "                        action_plan.extend(action_chunk[: args.replan_steps])",
            "                    action_plan.pop(0)",
            "                    t += 1",
            "                except Exception as error:",
            "                    t = error",
            "                    break",
            "            yield t",
        ]
    )
    monkeypatch.chdir(tmp_path)
    Guard(TimerScorer(), 22).save("guard.yaml")
    names = {
        "client": openpi(stack.enter_context(chunk_server(lambda _: CHUNK))),
        "OBSERVATION": OBSERVATION,
        "args": SimpleNamespace(replan_steps=5),
        "obs": {"robot0_eef_pos": np.zeros(3), "robot0_gripper_qpos": np.array([0.04, -0.04])},
    }
    exec(program, names)
    assert list(names["eval_libero"]()) == [20, 20, 20]


def test_the_client_waits_for_a_model_that_is_still_loading(openpi, stack, monkeypatch):
    with socket.socket() as loading:
        loading.bind(("127.0.0.1", 0))
        port = loading.getsockname()[1]
        address = proxy(stack, f"ws://127.0.0.1:{port}")
        connecting = stack.enter_context(ThreadPoolExecutor(1)).submit(openpi, address)
        time.sleep(1)
        assert not connecting.done()
    stack.enter_context(chunk_server(lambda _: CHUNK, port=port))
    assert connecting.result(60).get_server_metadata() == METADATA
    connecting.result()._ws.close()


def test_a_client_that_is_frozen_for_nine_seconds_goes_on(openpi, stack):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: CHUNK)))
    program = f"""
import os, signal, sys
sys.path[:0] = {sys.path[:1]}
from openpi_client.websocket_client_policy import WebsocketClientPolicy
client = WebsocketClientPolicy({address.replace("http", "ws")!r})
client.infer({{"prompt": "lift"}})
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
client.infer({{"prompt": "lift"}})
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        threading.Timer(9, client.send_signal, [signal.SIGCONT]).start()
        assert client.wait(120) == 0


def test_a_key_carries_the_token_and_the_robots_name(openpi, stack):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: CHUNK)), alarm_at=5, token="ours")
    assert httpx.get(f"{address}/healthz", trust_env=False).status_code == 200
    with pytest.raises(InvalidStatus, match="401"):
        openpi(address, "robot=left&token=theirs")
    for key in ("ours", "robot=left&token=ours", "robot=right&token=ours"):
        np.testing.assert_array_equal(openpi(address, key).infer(OBSERVATION)["actions"], CHUNK)


def test_a_second_unnamed_socket_is_refused_and_a_named_one_replaces_its_elder(openpi, stack):
    address = proxy(stack, stack.enter_context(chunk_server(lambda _: CHUNK)))
    openpi(address)
    with pytest.raises(InvalidStatus, match="409"):
        openpi(address)
    elder, newer = (openpi(address, "robot=left") for _ in range(2))
    with pytest.raises(RuntimeError, match="newer client"):
        elder.infer(OBSERVATION)
    np.testing.assert_array_equal(newer.infer(OBSERVATION)["actions"], CHUNK)


def test_the_command_names_robots_by_port_saves_on_a_hang_up_and_keeps_alarms(openpi, stack, tmp_path):
    Guard(TimerScorer(), 7).save(tmp_path / "guard.yaml")
    upstream = stack.enter_context(chunk_server(lambda _: CHUNK))
    options = [
        "--upstream",
        upstream,
        "--chunk-steps",
        "5",
        "--guard",
        tmp_path / "guard.yaml",
        "--port",
        "0",
    ]
    options += ["--robot-port", "left=0", "--robot-port", "right=0", "--record", tmp_path / "run"]

    def start():
        server = subprocess.Popen(
            [sys.executable, "-m", "vla_guard", "serve", *options],
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )
        stack.enter_context(server)
        stack.callback(server.kill)
        _, page, left, right = (server.stdout.readline().split()[-1] for _ in range(4))
        return server, page.partition("?")[2], openpi(left), openpi(right)

    server, token, left, right = start()
    left.infer(OBSERVATION), right.infer(OBSERVATION)
    with pytest.raises(RuntimeError, match='"robot": "left"'):
        left.infer(OBSERVATION)
    server.send_signal(signal.SIGHUP)
    server.wait(60)
    assert sorted(e.outcome.value for e in read_episodes(tmp_path / "run").episodes) == [
        "stopped",
        "unlabelled",
    ]

    _, same_token, left, right = start()
    assert same_token == token
    right.infer(OBSERVATION)
    with pytest.raises(RuntimeError, match="The guard stopped"):
        left.infer(OBSERVATION)
