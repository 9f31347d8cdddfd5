"""The Python kernel's stdout and stderr, which must outlast whatever a cell does to them."""

import io
import os
import sys
from collections.abc import Buffer
from typing import override

DESCRIPTORS = {"stdout": 1, "stderr": 2}
_SPARES = {name: os.dup(descriptor) for name, descriptor in DESCRIPTORS.items()}
_ENCODINGS = {name: (getattr(sys, name).encoding, getattr(sys, name).errors) for name in DESCRIPTORS}


class _WholeWriter(io.FileIO):
    @override
    def write(self, data: Buffer, /) -> int:
        """Python's unbuffered streams drop what a short write leaves, as when a child has set O_NONBLOCK."""
        whole = rest = memoryview(data).cast("B")
        while rest := rest[super().write(rest) or 0 :]:
            os.set_blocking(self.fileno(), True)
        return len(whole)


def open_streams() -> None:
    for name in DESCRIPTORS:
        _open(name)


def mend_streams() -> None:
    """ipykernel flushes both before it sends anything, and sends nothing if that fails."""
    for name, descriptor in DESCRIPTORS.items():
        try:
            os.fstat(descriptor)
        except OSError:
            os.dup2(_SPARES[name], descriptor)
        if not _can_flush(name):
            setattr(sys, name, getattr(sys, f"__{name}__", None))
            if not _can_flush(name):
                _open(name)


def write_whole_lines() -> None:
    """Or those of a pool's workers would run into each other."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.closed:
            stream.reconfigure(line_buffering=True, write_through=False)


def _can_flush(name: str) -> bool:
    try:
        getattr(sys, name).flush()
    except Exception:
        return False
    return True


def _open(name: str) -> None:
    writer = _WholeWriter(DESCRIPTORS[name], "w", closefd=False)
    writer.name = f"<{name}>"
    stream = io.TextIOWrapper(writer, *_ENCODINGS[name], write_through=True)
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)
