"""One piece of code to run, and the caller who waits for its output."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..protocol import Json

# A large result goes in pieces, so that a slow caller can be told from one who has stopped.
PIECE_BYTES = 2**18


@dataclass(eq=False)
class Cell:
    code: str
    variables: dict[str, str]
    # Resolves once the connection has taken the text.
    write: Callable[[str], asyncio.Future[None]]
    # Resolves when the caller has gone, which is also how the SDKs time out.
    abandoned: asyncio.Future[None]
    # Ends the connection, which abandons the cell.
    hang_up: Callable[[], None] = lambda: None
    # A caller who reads nothing for this long is hung up on, if the cell is in another's way.
    patience_seconds: float | None = None
    is_in_the_way: Callable[[], bool] = lambda: False
    _unsent: deque[str] = field(default_factory=deque[str])
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def queue(self, *lines: Json) -> None:
        """They go out with the next `flush`."""
        if not self.abandoned.done():
            # It is all ASCII, because the JavaScript SDK decodes each chunk on its own.
            text = "".join(json.dumps(line) + "\n" for line in lines)
            self._unsent.extend(text[at : at + PIECE_BYTES] for at in range(0, len(text), PIECE_BYTES))

    async def flush(self) -> None:
        async with self._writing:
            while self._unsent and not self.abandoned.done():
                taken = self.write(self._unsent.popleft())
                while not await first_of(taken, self.abandoned, seconds=self.patience_seconds):
                    if self.is_in_the_way():
                        self.hang_up()

    async def send(self, *lines: Json) -> None:
        """Lines go out in the order of the calls. A slow caller holds this up, and so the kernel."""
        if lines:
            self.queue(*lines)
            await self.flush()


async def first_of(*futures: asyncio.Future[None], seconds: float | None = None) -> bool:
    """Says whether one was done in time. None of them is cancelled."""
    done, _ = await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
