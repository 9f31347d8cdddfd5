"""Both ends of the gate's measurements, in Python because the template has it with TLS.

Usage: traffic.py MODE HOST PROTOCOL AMOUNT. A client prints its samples as JSON.
"""

import json
import os
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path

MIB = 2**20
PORTS = {"tcp": 9000, "tls": 9443, "http": 80, "https": 443}
DOWN, UP = 0, 1
# What a client of the bulk server sends first: a direction and a size.
ORDER = struct.Struct("!BQ")
# Leaves the gate time to finish with one sample before the next begins.
PAUSE_SECONDS = 0.002

mode, host, protocol, amount = *sys.argv[1:4], int(sys.argv[4])
folder = Path(__file__).parent
address = socket.gethostbyname(host), PORTS[protocol]
block = os.urandom(MIB)
buffer = bytearray(MIB)


def send(link: socket.socket, size: int) -> None:
    for _ in range(size // MIB):
        link.sendall(block)
    link.sendall(block[: size % MIB])


def receive(link: socket.socket, size: int) -> None:
    while size > 0:
        count = link.recv_into(buffer, min(size, MIB))
        if count == 0:
            raise EOFError(f"{size} bytes did not arrive")
        size -= count


def serve() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "host.pem")
    listener = socket.create_server(address, backlog=4096)
    print("listening", flush=True)
    while True:
        link = listener.accept()[0]
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if protocol == "tls":
            link = context.wrap_socket(link, server_side=True)
        with link, link.makefile("rb", ORDER.size) as orders:
            direction, size = ORDER.unpack(orders.read(ORDER.size))
            if direction == UP:
                receive(link, size)
            send(link, 1 if direction == UP else size)


def dial() -> socket.socket:
    link = socket.socket()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.connect(address)
    return trust.wrap_socket(link, server_hostname=host) if protocol in ("tls", "https") else link


def transfer(link: socket.socket, direction: int, size: int) -> None:
    link.sendall(ORDER.pack(direction, size))
    if direction == UP:
        send(link, size)
    receive(link, 1 if direction == UP else size)


def get(link: socket.socket, path: str) -> None:
    token = os.environ.get("TOKEN", "none")
    link.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    reply = b""
    while b"all done" not in reply:
        reply += link.recv(65536) or sys.exit(f"the reply ended early: {reply}")
        if not b"HTTP/1.1 200".startswith(reply[:12]):
            sys.exit(f"the request failed: {reply}")
    # A chunked body has its end still to come.
    while b"chunked" in reply and not reply.endswith(b"0\r\n\r\n"):
        reply += link.recv(65536) or sys.exit(f"the reply ended early: {reply}")


def milliseconds(work: Callable[[], None]) -> float:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def throughput(direction: int) -> list[float]:
    with dial() as link:
        return [1000 * amount / milliseconds(lambda: transfer(link, direction, amount * MIB))]


def connect_once() -> None:
    with dial() as link:
        get(link, "/") if protocol in ("http", "https") else transfer(link, DOWN, 1)


def requests() -> list[float]:
    with dial() as link:
        get(link, "/private")
        return [milliseconds(lambda: get(link, "/private")) for _ in range(amount)]


trust = ssl.create_default_context()
trust.load_verify_locations(folder / "ca.pem")
modes = {
    "serve": serve,
    "down": lambda: throughput(DOWN),
    "up": lambda: throughput(UP),
    "connect": lambda: [milliseconds(connect_once) for _ in range(amount)],
    "request": requests,
}
print(json.dumps(modes[mode]()))
