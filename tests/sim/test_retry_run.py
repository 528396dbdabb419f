"""Retry and notifications through `run` and `replay`, on the demo's scene."""

from pathlib import Path

import numpy as np
import pytest

from tests.inbox import SECRET, Inbox
from vla_guard import read_episodes
from vla_guard.episodes import Outcome
from vla_guard.handoff.retry_path import HAND_MARGIN

ALARM_AFTER = 20
ONE = ("run", "--suite", "demo", "--tasks", "0", "--episodes", "1", "--workers", "0", "--out", "run")


@pytest.fixture
def guard(timer_guard):
    return ("--guard", timer_guard(ALARM_AFTER))


def test_a_run_retries_then_stops_and_notifies_and_keeps_the_url_to_itself(cli, guard):
    with Inbox() as inbox:
        result = cli(*ONE, *guard, "--on-alarm", "retry", "--retries", 1, "--notify", inbox.url)
    (episode,) = read_episodes("run").episodes
    assert (episode.outcome, episode.ending, len(episode.alarms)) == (Outcome.STOPPED, "no retries left", 2)
    positions = episode.signals["position"]
    from_path = np.linalg.norm(positions[episode.retrying, None] - positions[: ALARM_AFTER + 1], axis=2)
    assert from_path.min(axis=1).max() < HAND_MARGIN and from_path[-1, 0] < HAND_MARGIN < from_path[0, 0]

    (message,) = inbox.messages
    assert episode.task in message["message"] and "stopped (no retries left)" in message["message"]
    assert message["attachments"]
    kept = b"".join(file.read_bytes() for file in Path("run").rglob("*.*"))
    assert SECRET not in result.out + result.err and SECRET.encode() not in kept


def test_the_scripted_operator_takes_over_only_after_the_last_retry_in_a_replay_too(cli, guard):
    assert cli(*ONE, "--max-steps", 25).status == 0
    options = ("--on-alarm", "handoff", "--operator", "scripted", "--retries", 1, "--max-steps", 300)
    assert cli("replay", "run", *guard, *options, "--workers", 0, "--out", "again").status == 0
    (episode,) = read_episodes("again").episodes
    assert (episode.outcome, episode.success, len(episode.alarms)) == (Outcome.ASSISTED, True, 2)
    steered = episode.intervention & ~episode.waiting & ~episode.retrying
    assert episode.retrying.any() and steered.argmax() > episode.alarms[1].step


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--retries", 2), "--retries needs --on-alarm retry or handoff"),
        (("--on-alarm", "retry", "--operator", "scripted"), "--on-alarm handoff with --retries"),
        (("--notify", f"nosuchservice://{SECRET}@127.0.0.1"), "apprise --details"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_episode(cli, guard, options, advice):
    result = cli(*ONE, *guard, *options)
    assert result.status and advice in " ".join(result.err.split()) and SECRET not in result.err
    assert not Path("run").exists()
