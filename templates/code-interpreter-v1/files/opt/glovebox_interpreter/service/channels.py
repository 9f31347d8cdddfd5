"""The service's end of the Jupyter protocol, for one kernel."""

import asyncio
import secrets
import shutil
import tempfile
from dataclasses import dataclass

import zmq
import zmq.asyncio
from jupyter_client.connect import write_connection_file
from jupyter_client.session import DELIM, Session

from ..protocol import Json, Variables

RECONNECT_MS = 25
QUEUED_MESSAGES = 4


@dataclass
class Message:
    kind: str
    request_id: str | None
    # It may be too large to parse.
    packed: memoryview


class Channels:
    def __init__(self) -> None:
        # This is no part of the sandbox's files, so it is in no snapshot and survives `rm -rf /tmp/*`.
        self._folder = tempfile.mkdtemp(prefix="kernel-", dir="/dev/shm")
        key, address = secrets.token_hex().encode(), f"{self._folder}/socket"
        self.connection_file, ports = write_connection_file(
            f"{self._folder}/connection.json", ip=address, transport="ipc", key=key
        )
        self._session = Session(key=key)
        self._shell = _connect(zmq.DEALER, f"ipc://{address}-{ports['shell_port']}")
        self._iopub = _connect(zmq.SUB, f"ipc://{address}-{ports['iopub_port']}")
        self._iopub.subscribe(b"")

    async def handshake(self) -> None:
        """What a kernel publishes before the subscription reaches it is lost, so this asks until it hears."""
        while True:
            self._request("kernel_info_request", {})
            await self._shell.recv_multipart()
            if await self._iopub.poll(2 * RECONNECT_MS):
                return

    def execute(self, code: str, variables: Variables, *, is_silent: bool) -> str:
        """Returns the id that the resulting messages carry."""
        options = {
            "silent": is_silent,
            "store_history": not is_silent,
            "allow_stdin": False,
            "stop_on_error": False,
        }
        return self._request("execute_request", {"code": code, **options}, dict(variables))

    async def receive(self) -> Message:
        frames = [frame.buffer for frame in await self._iopub.recv_multipart(copy=False)]
        _signature, header, parent, _metadata, content, *_buffers = frames[
            frames.index(memoryview(DELIM)) + 1 :
        ]
        unpack = self._session.unpack
        # A receive that finds a message waiting does not yield, and a flood would starve every other task.
        await asyncio.sleep(0)
        return Message(unpack(bytes(header))["msg_type"], unpack(bytes(parent)).get("msg_id"), content)

    async def discard_replies(self) -> None:
        """All that they say is published too."""
        while True:
            await self._shell.recv_multipart()

    def close(self) -> None:
        self._shell.close()
        self._iopub.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _request(self, kind: str, content: Json, metadata: Json | None = None) -> str:
        message = self._session.msg(kind, content, metadata=metadata)
        self._shell.send_multipart(self._session.serialize(message))
        return str(message["msg_id"])


def _connect(kind: int, address: str) -> zmq.asyncio.Socket:
    socket = zmq.asyncio.Context.instance().socket(kind)
    socket.linger, socket.reconnect_ivl, socket.rcvhwm = 0, RECONNECT_MS, QUEUED_MESSAGES
    socket.connect(address)
    return socket
