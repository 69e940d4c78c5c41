"""A receiver of notifications, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "s3cr3t-token"


@contextmanager
def webhook_server():
    """Yields a server with an Apprise `address`, the `messages` so far, and a reply `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status = [], 200
        server.address = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
