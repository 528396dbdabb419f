"""A server on loopback that takes notifications, as a chat or a phone's service would."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret-in-the-url"


class Inbox:
    """Use it in a `with` block. It answers with `status`, and only while `answering` is set."""

    def __init__(self, status=200):
        self.messages = []
        self.arrived, self.answering = threading.Event(), threading.Event()
        self.answering.set()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                inbox.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                inbox.arrived.set()
                inbox.answering.wait()
                self.send_response(status)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://lab:{SECRET}@127.0.0.1:{self._server.server_port}/hook?rto=60"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
