"""Notifications, sent through the real Apprise to servers on loopback."""

import base64
import io
import logging
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.core.test_retry import Hand, Rig
from tests.inbox import SECRET, Inbox
from vla_guard import Guard
from vla_guard.core.errors import InputError
from vla_guard.handoff import Control, Notifier, notify
from vla_guard.scoring.timer import TimerScorer


def test_a_message_names_the_robot_the_task_and_the_reason_and_has_the_picture_as_it_was():
    camera = np.full((48, 64, 3), (200, 30, 30), np.uint8)
    with Inbox() as inbox:
        notifier = Notifier(inbox.url, robot="left arm")
        notifier.send("the gripper is empty", task="stack <b>cups</b>", image=camera)
        camera[:] = 0
        notifier.flush()
    (message,) = inbox.messages
    assert message["title"] == "left arm needs attention"
    assert message["message"] == "Task: stack <b>cups</b>\nReason: the gripper is empty"
    picture = Image.open(io.BytesIO(base64.b64decode(message["attachments"][0]["base64"])))
    assert picture.size == (64, 48) and np.allclose(picture.getpixel((9, 9)), (200, 30, 30), atol=4)
    assert notifier.failures == 0


def test_a_notifier_is_a_guards_callback():
    with Inbox() as inbox:
        notifier = Notifier(inbox.url)
        guard = Guard(TimerScorer(), 2, on_alarm=notifier)
        for _ in range(6):
            guard.update([0.1] * 6 + [-1])
        notifier.flush()
    assert [message["message"] for message in inbox.messages] == [f"Reason: {guard.verdict.reason}"]


def test_sending_goes_on_while_a_server_hangs_and_the_backlog_is_bounded(caplog):
    with Inbox() as inbox:
        inbox.answering.clear()
        notifier = Notifier(inbox.url)
        notifier.send("first")
        assert inbox.arrived.wait(30)
        for _ in range(notify.MAX_WAITING + 1):
            notifier.send("later")
        # Every call has returned, and the server has still not answered the first.
        assert len(inbox.messages) == 1
        assert notifier.failures == 2 and "dropped" in caplog.text
        inbox.answering.set()
        notifier.flush(60)
    assert len(inbox.messages) == notify.MAX_WAITING


def test_a_refusing_or_dead_server_is_reported_without_its_url_and_does_not_silence_another(caplog):
    caplog.set_level(logging.DEBUG)
    with Inbox() as dead:
        pass
    with Inbox(status=500) as refusing, Inbox() as working:
        notifier = Notifier([dead.url, refusing.url, working.url])
        notifier.send("stuck")
        notifier.flush()
    assert notifier.failures == caplog.text.count("could not be sent") == 2
    assert len(working.messages) == 1
    assert SECRET not in caplog.text + repr(notifier) + str(working.messages)


@pytest.mark.parametrize("url", [f"nosuchservice://{SECRET}@127.0.0.1", SECRET, "", []])
def test_a_bad_url_is_refused_at_once_and_is_not_shown(url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InputError, match="URL") as refusal:
        Notifier(url)
    assert SECRET not in str(refusal.value) + caplog.text


def test_a_picture_that_is_no_image_does_not_cost_the_message(caplog):
    with Inbox() as inbox:
        notifier = Notifier(inbox.url)
        notifier.send("stuck", image=np.zeros(5))
        notifier.flush()
    assert len(inbox.messages) == 1 and "without its picture" in caplog.text


def test_a_message_sent_as_the_program_ends_still_arrives():
    program = "import sys; from vla_guard.handoff import Notifier; Notifier(sys.argv[1]).send('the last')"
    with Inbox() as inbox:
        subprocess.run([sys.executable, "-c", program, inbox.url], check=True)
    assert [message["message"] for message in inbox.messages] == ["Reason: the last"]


def test_only_the_alarm_after_the_last_retry_is_sent_and_a_hanging_server_holds_up_no_step():
    with Inbox() as inbox:
        inbox.answering.clear()
        rig = Rig(Hand(), person=True, retries=2, notify=inbox.url).through_one_retry().through_one_retry()
        rig.until(Control.PAUSED)
        assert inbox.arrived.wait(30)
        # The server has not answered, and the arm is held all the same.
        assert {rig.step() for _ in range(50)} == {Control.PAUSED}
    (message,) = inbox.messages
    reason = rig.handoff.guard.verdict.reason
    assert message["message"] == f"Task: stack the cups\nReason: {reason}. The arm waits for an operator."


def test_a_notifier_travels_to_another_process():
    with Inbox() as inbox:
        notifier = pickle.loads(pickle.dumps(Notifier(inbox.url, robot="node 2")))
        notifier.send("stuck")
        notifier.flush()
    assert inbox.messages[0]["title"] == "node 2 needs attention"
