"""What `serve --upstream` adds to an openpi request with two 224-pixel images, under the default guard of
made-up episodes. The baseline is the same request sent straight to a server that answers at once."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
from websockets.sync.client import ClientConnection, connect

from scripts.benchmark.timing import format_seconds, interleaved
from scripts.chunk_server import chunk_server
from scripts.synthetic import make_dataset
from vla_guard import calibrate
from vla_guard.serve.upstream.openpi import encode_array

CHUNK_STEPS = 5


def run() -> None:
    data = replace(make_dataset(200, limit=520).without_entropy(), chunk_steps=CHUNK_STEPS)
    episode = data.episodes[0]
    image = encode_array(np.random.default_rng(0).integers(0, 255, (224, 224, 3), dtype=np.uint8))
    state = encode_array(np.array([0.1, 0.0, 1.0, 3.1, 0.0, 0.0, 0.04, -0.04]))
    request = msgpack.packb(
        {
            "observation/image": image,
            "observation/wrist_image": image,
            "observation/state": state,
            "prompt": episode.task,
        }
    )

    def ask(connection: ClientConnection) -> None:
        connection.send(request)
        assert isinstance(connection.recv(), bytes)

    with tempfile.TemporaryDirectory() as folder, chunk_server(lambda _: episode.actions[:10]) as upstream:
        guard = Path(folder, "guard.yaml")
        calibrate(data).guard.save(guard)
        # Alarms are only logged, so that every request is judged and passed on.
        options = ["--upstream", upstream, "--guard", str(guard), "--on-alarm", "log", "--port", "0"]
        command = [sys.executable, "-m", "vla_guard", "serve", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                assert proxy.stdout
                url = proxy.stdout.readline().split()[1]
                with _connected(upstream) as straight, _connected(url) as guarded:
                    straight.recv(), guarded.recv()
                    direct, proxied = interleaved(lambda: ask(straight), lambda: ask(guarded), number=100)
            finally:
                proxy.kill()
    added = format_seconds(proxied - direct)
    print(f"- a request: {format_seconds(proxied)} against {format_seconds(direct)}, so {added} more")


def _connected(url: str) -> ClientConnection:
    return connect(url, compression=None, max_size=None, proxy=None)
