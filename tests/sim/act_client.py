"""A client of OpenVLA's own /act server, which knows nothing of vla-guard's: act_client.py URL TASK SEED"""

import sys

import httpx
import json_numpy

from vla_guard import to_executed
from vla_guard.episodes import Scene
from vla_guard.sim import SensorRequest, open_simulator

if __name__ == "__main__":
    url, task, seed = sys.argv[1:]
    robot = open_simulator("demo", SensorRequest())
    instruction, seen = robot.reset(Scene("demo", int(task), int(seed), 0))
    with httpx.Client(trust_env=False, timeout=60) as client:
        for _ in range(1500):
            reply = client.post(
                url, content=json_numpy.dumps({"image": seen.image, "instruction": instruction})
            )
            seen = robot.step(to_executed(json_numpy.loads(reply.raise_for_status().text)))
            if seen.success:
                break
    robot.close()
    sys.exit(not seen.success)
