"""A relay on loopback that can hold a server's replies, to catch a pull in the middle without racing it."""

import contextlib
import math
import socket
import threading
import time

from waiting import PATIENCE_SECONDS

CHUNK_BYTES = 65536


class Valve:
    """Passes `limit` bytes from the server, and the rest once it is opened.

    `damage` is a pair: the first time that the server sends the one string of bytes, the other arrives.
    Each of its replies is `delay` seconds late.
    """

    def __init__(self, server_address, limit=math.inf, damage=None, delay=0):
        self.delay = delay
        self.damage = damage
        self.server_address = server_address
        self.limit = limit
        self.holding = threading.Event()
        self.opened = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.opened.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def wait_until_holding(self):
        assert self.holding.wait(PATIENCE_SECONDS), "the pull never got under way"

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=(self.listener.accept()[0],), daemon=True).start()

    def relay(self, client):
        host, port = self.server_address.rsplit(":", 1)
        with contextlib.suppress(OSError), client, socket.create_connection((host, int(port))) as server:
            requests = threading.Thread(target=self.pump, args=(client, server, False), daemon=True)
            requests.start()
            self.pump(server, client, True)
            requests.join()

    def pump(self, source, sink, limited):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                if limited and self.damage and self.damage[0] in chunk:
                    chunk, self.damage = chunk.replace(*self.damage, 1), None
                if limited:
                    time.sleep(self.delay)
                    self.limit -= len(chunk)
                    if self.limit < 0:
                        self.holding.set()
                        self.opened.wait()
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
