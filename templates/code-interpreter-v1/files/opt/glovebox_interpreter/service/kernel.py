"""One kernel's process, from its start to its end. It runs one cell at a time."""

import asyncio
import contextlib
import json
import logging
import os
import signal
from dataclasses import dataclass, field

from ..protocol import Json, Variables
from .cell import Cell, first_of
from .channels import Channels
from .lines import lines_of
from .output import Output

# A kernel dies with the service, and before it when memory runs out.
WRAPPER = ["/usr/bin/setpriv", "--pdeathsig", "KILL", "/usr/bin/choom", "-n", "500", "--"]
START_SECONDS = 120
LAST_WORDS = 1000
# A kernel ignores an interrupt that comes before the cell's code has begun.
BEGIN_SECONDS = 2.0
SETTLE_SECONDS = 0.1


def _future() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


@dataclass
class _Run:
    cell: Cell
    request_id: str
    begun: asyncio.Future[None] = field(default_factory=_future)
    finished: asyncio.Future[None] = field(default_factory=_future)


class Kernel:
    def __init__(self, command: list[str], cwd: str, environment: dict[str, str]) -> None:
        # Completes "The kernel …", from the moment that it is of no more use.
        self.fate: str | None = None
        self._environment = environment
        self._outputs = Output("stdout"), Output("stderr")
        self._run: _Run | None = None
        self._pid: int | None = None
        self._early_output = ""
        self._last_output: list[Json] = []
        self._ready, self._doomed = _future(), _future()
        self._life = asyncio.create_task(self._live(command, cwd))

    async def wait_until_ready(self) -> bool:
        """False if it has ended."""
        if not await first_of(self._ready, self._life, seconds=START_SECONDS):
            self.end(f"did not start within {START_SECONDS} s")
        return self.fate is None

    async def execute(
        self, cell: Cell, environment: dict[str, str], grace_seconds: float, *, is_silent: bool = False
    ) -> bool:
        """False if the kernel ended before the cell did."""
        lasting = {name: value for name, value in environment.items() if self._environment.get(name) != value}
        self._environment = environment
        self._take_output()
        variables = Variables(lasting=lasting, passing=cell.variables)
        run = self._run = _Run(cell, self._channels.execute(cell.code, variables, is_silent=is_silent))
        try:
            await first_of(run.finished, self._life, cell.abandoned)
            if not run.finished.done():
                await self._interrupt(run, grace_seconds)
            cell.queue(*self._last_output)
            return run.finished.done()
        finally:
            self._run = None

    def end(self, fate: str) -> None:
        if self.fate is None:
            self.fate = fate
            self._doomed.set_result(None)

    async def wait_until_ended(self) -> None:
        await first_of(self._life)

    async def _interrupt(self, run: _Run, grace_seconds: float) -> None:
        """Only twice, since the second may land in the `finally` that the first set off."""
        await first_of(run.begun, run.finished, self._life, seconds=BEGIN_SECONDS)
        for pause in (SETTLE_SECONDS, grace_seconds / 2):
            if await first_of(run.finished, self._life, seconds=pause):
                return
            self._signal(signal.SIGINT)
        if not await first_of(run.finished, self._life, seconds=grace_seconds / 2):
            self.end(f"was killed, because a cell that had timed out ran on for {grace_seconds:g} s")
            await self.wait_until_ended()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._pid is not None:
                os.killpg(self._pid, number)

    async def _live(self, command: list[str], cwd: str) -> None:
        with contextlib.ExitStack() as closing:
            for output in self._outputs:
                closing.callback(output.close)
            try:
                self._channels = closing.enter_context(contextlib.closing(Channels()))
                process = await asyncio.create_subprocess_exec(
                    *WRAPPER,
                    *command,
                    self._channels.connection_file,
                    cwd=cwd,
                    env=os.environ | self._environment,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=self._outputs[0].writer,
                    stderr=self._outputs[1].writer,
                    start_new_session=True,
                )
            except OSError as error:
                self.end(f"could not be started: {error}")
            else:
                await self._attend(process)

    async def _attend(self, process: asyncio.subprocess.Process) -> None:
        self._pid = process.pid

        async def watch() -> None:
            fate = _fate_of(await process.wait())
            if not self._ready.done():
                self._note_early(self._take_output())
                fate += f" as it started: {self._early_output.strip()}"
            self.end(fate)

        watching = asyncio.create_task(watch())
        pumps = [
            asyncio.create_task(pump) for pump in (self._pump_messages(), *map(self._pump, self._outputs))
        ]
        await first_of(self._doomed, *pumps)
        self.end("sent something that the interpreter could not read")
        self._signal(signal.SIGKILL)
        await watching
        self._pid = None
        for pump in pumps:
            pump.cancel()
        for outcome in await asyncio.gather(*pumps, return_exceptions=True):
            if isinstance(outcome, Exception):
                logging.error("Reading from a kernel failed", exc_info=outcome)
        self._last_output = self._take_output(is_last=True)

    async def _pump(self, output: Output) -> None:
        """What is printed between cells has no one to go to, but must not block whoever prints it."""
        while True:
            await output.wait()
            lines = output.take()
            if self._run:
                await self._run.cell.send(*lines)
            elif not self._ready.done():
                self._note_early(lines)

    async def _pump_messages(self) -> None:
        await self._channels.handshake()
        self._ready.set_result(None)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._channels.discard_replies())
            while True:
                await self._forward_message()

    async def _forward_message(self) -> None:
        message = await self._channels.receive()
        run = self._run
        if run is None or message.request_id != run.request_id:
            return
        if message.kind == "execute_input" and not run.begun.done():
            run.begun.set_result(None)
        is_last = message.kind == "status" and json.loads(bytes(message.packed))["execution_state"] == "idle"
        lines = lines_of(message.kind, message.packed)
        if is_last or (lines and message.kind != "execute_input"):
            lines = self._take_output(is_last=is_last) + lines
        await run.cell.send(*lines)
        if is_last:
            run.finished.set_result(None)

    def _take_output(self, *, is_last: bool = False) -> list[Json]:
        return [line for output in self._outputs for line in output.take(is_last=is_last)]

    def _note_early(self, lines: list[Json]) -> None:
        self._early_output = (self._early_output + "".join(line["text"] for line in lines))[-LAST_WORDS:]


def _fate_of(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, most likely because the sandbox ran out of memory"
    return f"exited with status {status}" if status >= 0 else f"crashed ({signal.strsignal(-status)})"
