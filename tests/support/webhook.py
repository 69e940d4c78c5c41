"""Receivers of notifications, on loopback."""

import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer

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


@contextmanager
def mail_server():
    """Yields an SMTP server with an Apprise `address`, and the `mails` so far."""

    class Handler(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    content = b"".join(iter(self.rfile.readline, b".\r\n"))
                    mail = email.message_from_bytes(content, policy=email.policy.default)
                    server.mails.append(mail)
                self.wfile.write(b"250 ok\r\n")

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        server.mails = []
        port = server.server_address[1]
        server.address = f"mailto://127.0.0.1:{port}?from=a@example.com&to=b@example.com"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
