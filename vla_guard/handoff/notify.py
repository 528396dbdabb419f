"""Calls someone who is away from the robot, on a phone or in a chat, through Apprise."""

import atexit
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_guard.core.errors import InputError, needs_extra
from vla_guard.core.verdict import Verdict
from vla_guard.episodes.pictures import to_jpeg

# Messages that may wait behind a slow service. Further ones are dropped, so that memory stays bounded.
MAX_WAITING = 32
# Seconds that a program's exit waits for messages that are still on their way.
FLUSH_TIMEOUT = 10.0

# RGB, shape (height, width, 3), or a function that returns it.
Picture = ArrayLike | Callable[[], ArrayLike | None] | None

logger = logging.getLogger(__name__)


class _Message(NamedTuple):
    title: str
    body: str
    image: Picture


class Notifier:
    """Sends the robot's name, the task, the reason for an alarm and the camera's picture.

    A background thread does the sending, so no call waits for the network. A message that cannot be sent
    is logged as a warning. URLs hold passwords and tokens, so they are never shown.

    Args:
        urls: One or several of Apprise's URLs, such as "ntfys://ntfy.example.org/arms".
        robot: The robot's name, for messages that give no other.

    Attributes:
        failures: How many messages did not reach a service.
    """

    def __init__(self, urls: str | Sequence[str], robot: str = "The robot") -> None:
        self.robot = robot
        self.failures = 0
        self._urls = [urls] if isinstance(urls, str) else list(urls)
        if not self._urls:
            raise InputError("A notifier needs at least one URL to send to.")
        self._services = [_open_service(url, number) for number, url in enumerate(self._urls, start=1)]
        self._waiting: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._unsent = 0
        self._progress = threading.Condition()
        threading.Thread(target=self._send_all, name="vla-guard notifier", daemon=True).start()
        # An alarm is often the last thing that a program does.
        atexit.register(self.flush)

    def send(
        self,
        reason: str,
        *,
        task: str | None = None,
        image: Picture = None,
        robot: str | None = None,
    ) -> None:
        """Start to send a message, and return at once.

        Args:
            reason: Why someone is needed.
            task: The policy's instruction.
            image: RGB, uint8 of shape (height, width, 3), or a function that returns it in the background.
                Services that take no pictures get only the text.
            robot: The robot's name, if not the notifier's own.
        """
        # Cameras reuse their buffers, so the picture is copied now.
        picture = image if image is None or callable(image) else np.array(image)
        body = f"Task: {task}\nReason: {reason}" if task else f"Reason: {reason}"
        with self._progress:
            if self._unsent >= MAX_WAITING:
                self._report(
                    f"A notification was dropped, because {MAX_WAITING} are still waiting to be sent."
                )
                return
            self._unsent += 1
        self._waiting.put(_Message(f"{robot or self.robot} needs attention", body, picture))

    def __call__(self, verdict: Verdict) -> None:
        """Send the reason for an alarm, so that a notifier can be a guard's `on_alarm`."""
        self.send(verdict.reason or "an alarm")

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> None:
        """Wait until every message has been sent or has failed. A program's exit does this too.

        Args:
            timeout: The most seconds to wait.
        """
        with self._progress:
            if not self._progress.wait_for(lambda: self._unsent == 0, timeout):
                logger.warning("%d notification(s) were still not sent after %g s.", self._unsent, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan travels to a cluster's nodes, and a thread cannot.
        return Notifier, (self._urls, self.robot)

    def _send_all(self) -> None:
        while True:
            message = self._waiting.get()
            jpeg = _encode(message.image)
            for service in self._services:
                if not _deliver(service, message, jpeg):
                    self._report(
                        f"A notification to {service[0].service_name} could not be sent. "
                        "To see why, run: apprise -vv -b test URL"
                    )
            with self._progress:
                self._unsent -= 1
                self._progress.notify_all()

    def _report(self, failure: str) -> None:
        with self._progress:
            self.failures += 1
        logger.warning(failure)


def as_notifier(notify: Notifier | str | Sequence[str] | None) -> Notifier | None:
    """`notify` itself, or a notifier for its URLs."""
    return notify if notify is None or isinstance(notify, Notifier) else Notifier(notify)


def _open_service(url: str, number: int) -> Any:
    """An `Apprise` that holds the one service which `url` names. Nothing is sent yet."""
    with needs_extra("notify"):
        from apprise import Apprise, AppriseAsset
        from apprise.logger import quiet_logs

    # These settings keep Apprise in our thread. Its own thread pool takes no work while Python exits.
    service = Apprise(asset=AppriseAsset(async_mode=False, service_timeout=0))
    with quiet_logs():
        loaded = Apprise.instantiate(url, asset=service.asset)
    if loaded is None:
        raise InputError(
            f"Notification URL number {number} is not one that Apprise knows, or lacks a part. It is not "
            "shown here, as it may hold a secret. `apprise --details` lists the form of each service's URL."
        )
    service.add(loaded)
    return service


def _encode(image: Picture) -> bytes | None:
    """The picture as a JPEG. A picture that cannot be used must not cost the message."""
    try:
        pixels = image() if callable(image) else image
        return None if pixels is None else to_jpeg(pixels)
    except Exception as error:
        logger.warning("A notification is sent without its picture. %s", error)
        return None


def _deliver(service: Any, message: _Message, jpeg: bytes | None) -> bool:
    """Send `message`, and say whether the service took it. Apprise returns its errors and raises none."""
    from apprise import NotifyFormat, NotifyType
    from apprise.attachment.memory import AttachMemory
    from apprise.logger import quiet_logs

    # Apprise's own log lines can quote the URL.
    with quiet_logs():
        picture = None
        if jpeg and service[0].attachment_support:
            picture = AttachMemory(jpeg, name="camera.jpg", mimetype="image/jpeg")
        # As plain text, an instruction is escaped for the services that read HTML or Markdown.
        return bool(
            service.notify(message.body, message.title, NotifyType.WARNING, NotifyFormat.TEXT, attach=picture)
        )
