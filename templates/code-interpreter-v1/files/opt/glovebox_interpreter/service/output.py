"""A kernel's stdout and stderr.

They are plain pipes, where Jupyter would send messages. So what a subprocess or C code prints is caught,
all of it is there when the cell ends, and a flood waits for its reader and does not fill the memory.
"""

import asyncio
import codecs
import os

from ..protocol import Json
from .lines import output_line

# As much as a pipe can be made to hold, so one read takes all that is there.
READ_BYTES = 2**20
# Small writes are gathered for this long, so that `print(a, b)` arrives in one piece.
GATHER_SECONDS = 0.02
FLOOD_BYTES = 4096


class Output:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._is_flooded = False

    async def wait(self) -> None:
        """Until there is something to take."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._reader, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._reader)
        if not self._is_flooded:
            await asyncio.sleep(GATHER_SECONDS)

    def take(self, *, is_last: bool = False) -> list[Json]:
        # The kernel's processes share this flag, and Node clears it. The others' writes would then fail.
        os.set_blocking(self.writer, True)
        try:
            data = os.read(self._reader, READ_BYTES)
        except BlockingIOError:
            data = b""
        self._is_flooded = len(data) >= FLOOD_BYTES
        text = self._decoder.decode(data, final=is_last)
        return [output_line(self._stream, text)] if text else []

    def close(self) -> None:
        """The writing end is kept until now, so the reader never spins on the end of the file."""
        os.close(self._reader)
        os.close(self.writer)
