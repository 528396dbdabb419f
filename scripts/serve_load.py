"""Eight clients at once against `vla-guard serve`, malformed requests among them.

python -m scripts.serve_load [--requests 10000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from vla_guard import Guard, WindowScorer
from vla_guard.serve.wire import encode_array

CLIENTS, SCRIPT_LENGTH = 8, 125
# On these random images, a window of entropies passes it late in most episodes.
THRESHOLD = 0.4
DAMAGE: list[dict[str, Any]] = [{"dtype": "|O"}, {"shape": [5, 5, 3]}, {"__numpy__": 7}]


def script(client: int, length: int) -> list[tuple[str, dict[str, Any]]]:
    """A robot's requests: resets and actions, of which every tenth is malformed."""
    rng, robot = np.random.default_rng(client), {"robot": f"arm {client}"}
    instruction = f"put the {('red', 'blue')[client % 2]} block on the plate"
    requests: list[tuple[str, dict[str, Any]]] = []
    for step in range(length):
        image = encode_array(rng.integers(0, 40 + 25 * client, (96, 96, 3), dtype=np.uint8))
        damage = DAMAGE[step % 3] if step % 10 == 9 else {}
        body = robot | {"image": image | damage, "instruction": instruction, "verdict": True}
        # Often enough that most requests reach the model, and some come after an alarm.
        requests.append(("/act", body) if step % 63 else ("/reset", robot))
    return requests


def replies(url: str, requests: list[tuple[str, dict[str, Any]]]) -> list[tuple[int, Any]]:
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        answers = ((path, client.post(path, json=body)) for path, body in requests)
        return [(answer.status_code, path == "/act" and answer.json()) for path, answer in answers]


@contextmanager
def demo_server(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "vla_guard", "serve", "--checkpoint", "demo", "--port", "0"]
    # Its score remembers every step of an episode, so one from another robot would show in each verdict.
    Guard(WindowScorer(100), THRESHOLD).save(folder / "guard.yaml")
    guard = ["--guard", str(folder / "guard.yaml")]
    with subprocess.Popen(command + guard, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[1].removesuffix("/act")
            ThreadPoolExecutor(1).submit(server.stdout.read)
            yield url, psutil.Process(server.pid)
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    rounds = max(1, parser.parse_args().requests // (CLIENTS * SCRIPT_LENGTH))
    scripts = [script(client, SCRIPT_LENGTH) for client in range(CLIENTS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        demo_server(Path(folder)) as (url, server),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        alone = [replies(url, requests) for requests in scripts]
        print("Statuses in a round:", dict(Counter(status for answers in alone for status, _ in answers)))
        for done in range(1, rounds + 1):
            started = time.perf_counter()
            same = list(pool.map(replies, [url] * CLIENTS, scripts)) == alone
            rate = CLIENTS * SCRIPT_LENGTH / (time.perf_counter() - started)
            print(
                f"{done * CLIENTS * SCRIPT_LENGTH:6} requests: same replies as alone: {same}, "
                f"server memory {server.memory_info().rss / 2**20:.1f} MB, {rate:.0f} a second"
            )


if __name__ == "__main__":
    main()
