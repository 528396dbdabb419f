"""A tunnel between two ports on loopback, which can be slowed or stalled."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """Open `url` in place of the page's own address.

    Attributes:
        flowing: While it is clear the link is stalled: open, but carrying nothing.
        rate: Bytes a second towards the browser, or None for no limit.
        seconds: How long the link has spent carrying bytes at that rate. No load on the machine changes
            that, so it can serve as the server's clock.
    """

    def __init__(self, url, rate=None):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.rate, self.seconds = rate, 0.0
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            try:
                far = socket.create_connection(("127.0.0.1", self._port))
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(source, sink, sink is near), daemon=True).start()

    def _carry(self, source, sink, is_limited):
        with suppress(OSError):
            while data := source.recv(4096):
                self.flowing.wait()
                if is_limited and (rate := self.rate):
                    time.sleep(len(data) / rate)
                    self.seconds += len(data) / rate
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
