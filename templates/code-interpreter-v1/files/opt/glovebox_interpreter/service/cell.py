"""One piece of code to run, and the caller who waits for its output."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from ..protocol import Json


@dataclass
class Cell:
    code: str
    variables: dict[str, str]
    # Resolves once the connection has taken the text.
    write: Callable[[str], asyncio.Future[None]]
    # Resolves when the caller has gone, which is also how the SDKs time out.
    abandoned: asyncio.Future[None]
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def send(self, *lines: Json) -> None:
        """Lines go out in the order of the calls. A slow caller holds this up, and so the kernel."""
        if not lines:
            return
        # It is all ASCII, because the JavaScript SDK decodes each chunk on its own.
        text = "".join(json.dumps(line) + "\n" for line in lines)
        async with self._writing:
            if not self.abandoned.done():
                await first_of(self.write(text), self.abandoned)


async def first_of(*futures: asyncio.Future[None], seconds: float | None = None) -> bool:
    """Says whether one was done in time. None of them is cancelled."""
    done, _ = await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
