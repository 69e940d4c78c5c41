"""A loopback proxy that spoils some of the requests that pass through it."""

import base64
import re
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from itertools import count

_REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) /\S* HTTP/1")
_BUSY = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Proxy:
    """`fault` is `503`, `reset` or `stall`, and strikes one request in `every`."""

    def __init__(self, upstream):
        self.upstream, self.fault, self.every = upstream, None, 1
        self.requests, self.struck = [], 0
        self.rewrite = lambda request: request  # is given a request's first bytes
        self.answer = lambda request: None  # may return a reply, in place of the server's
        self.cut_after = []  # the next connections that receive so many bytes are cut
        self.is_away = False  # whether new connections are closed at once
        self.sign_ins = []  # of clients that take it for their HTTP proxy
        self._numbers = count(1)

    def _strikes(self, data):
        if not _REQUEST.match(data):
            return False
        self.requests.append(data.split(b" HTTP/")[0].decode())
        return self.fault and next(self._numbers) % self.every == 0

    def serve(self, client):
        if self.is_away:
            return client.close()
        with suppress(OSError), client, socket.create_connection(self.upstream) as server:
            threading.Thread(target=self._copy_replies, args=(server, client), daemon=True).start()
            while (data := client.recv(1 << 16)) and not self._strikes(data):
                if sign_in := re.search(rb"(?i)\r\nproxy-authorization: Basic (\S+)", data):
                    self.sign_ins.append(base64.b64decode(sign_in[1]))
                if data.startswith(b"CONNECT "):
                    client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                    continue
                if _REQUEST.match(data) and (reply := self.answer(data)):
                    client.sendall(reply)
                    return _drain(client)
                server.sendall(self.rewrite(data) if _REQUEST.match(data) else data)
            server.shutdown(socket.SHUT_RDWR)
            self.struck += bool(data)
            if self.fault == "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            if self.fault == "503":
                client.sendall(_BUSY)
            _drain(client)

    def _copy_replies(self, server, client):
        size = 0
        with suppress(OSError):
            while data := server.recv(1 << 16):
                size += len(data)
                if self.cut_after and size > self.cut_after[0]:
                    self.cut_after.pop(0)
                    return client.shutdown(socket.SHUT_RDWR)
                client.sendall(data)


def reply_with(body, status=200):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/xml\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def _drain(client):
    while client.recv(1 << 16):  # until the client gives up
        pass


@contextmanager
def proxy_to(url):
    """Yields the proxy and its URL."""
    proxy = Proxy(("127.0.0.1", int(url.rpartition(":")[2])))

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=proxy.serve, args=listener.accept()[:1], daemon=True
                ).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield proxy, f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
