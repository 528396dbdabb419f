import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.sim.clock import Clock
from vla_guard import Guard, read_episodes
from vla_guard.handoff.browser import BrowserOperator
from vla_guard.scoring import TimerScorer


@pytest.fixture
def timer_guard(tmp_path):
    """Makes a guard file that alarms at the given step."""

    def make(step):
        Guard(TimerScorer(), step).save(tmp_path / f"timer{step}.yaml")
        return tmp_path / f"timer{step}.yaml"

    return make


def heed_ctrl_c():
    """A shell starts a background job with Ctrl-C ignored, and the job's children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start():
    """Starts vla-guard in a process of its own, which ends with the test."""
    processes = []

    def launch(*arguments, module="vla_guard", **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        processes.append(subprocess.Popen(command, text=True, preexec_fn=heed_ctrl_c, **options))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def assert_same_episodes():
    def compare(one, other):
        first, second = read_episodes(one).episodes, read_episodes(other).episodes
        assert [(e.name, e.outcome) for e in first] == [(e.name, e.outcome) for e in second]
        for ours, theirs in zip(first, second):
            np.testing.assert_array_equal(ours.actions, theirs.actions)
            np.testing.assert_array_equal(ours.position, theirs.position)
            np.testing.assert_allclose(ours.entropy, theirs.entropy, atol=1e-4)

    return compare


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def operator(clock):
    with BrowserOperator(clock=clock) as operator:
        yield operator
