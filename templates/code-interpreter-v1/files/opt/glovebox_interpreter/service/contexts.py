"""Contexts: each is a language, a folder, and a kernel that is replaced when it ends."""

import asyncio
import logging
import math
import os
import tempfile
import uuid
from functools import cached_property

from ..protocol import Json
from .cell import Cell
from .kernel import Kernel
from .languages import COMMANDS
from .lines import error_line, output_line
from .refusal import Refusal

MAX_CONTEXTS = 32
GRACE_VARIABLE = "GLOVEBOX_INTERPRETER_GRACE"
DEFAULT_GRACE_SECONDS = 15.0
WARM_UP = "__import__('glovebox_interpreter.kernels.warm_up', fromlist=['']).warm_up()"


class Context:
    def __init__(self, language: str, cwd: str, environment: dict[str, str]) -> None:
        self.language, self.cwd = language, cwd
        self._kernel = Kernel(COMMANDS[language], cwd, environment)
        self._turn = asyncio.Lock()
        self._waiting: set[Cell] = set()
        self._is_removed = False
        # The last kernel whose end a caller has been told of.
        self._mourned: Kernel | None = None

    @cached_property
    def id(self) -> str:
        return str(uuid.uuid4())

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def wait_until_ready(self) -> None:
        kernel = self._kernel
        if not await kernel.wait_until_ready():
            raise Refusal(500, f"The kernel {kernel.fate}.")

    async def execute(self, cell: Cell, environment: dict[str, str], *, is_silent: bool = False) -> None:
        cell.patience_seconds = _grace_of(environment)
        self._waiting.add(cell)
        async with self._turn:
            self._waiting.remove(cell)
            cell.is_in_the_way = lambda: any(not other.abandoned.done() for other in self._waiting)
            await self._run(cell, environment, is_silent=is_silent)
            cell.is_in_the_way = lambda: False
        # Once its kernel has ended, a cell waits for its caller without holding up the next.
        await cell.flush()

    async def restart(self, environment: dict[str, str]) -> None:
        old = self._kernel
        old.end("was ended by a restart of its context")
        self._kernel = Kernel(COMMANDS[self.language], self.cwd, environment)
        await old.wait_until_ended()
        await self.wait_until_ready()

    async def close(self) -> None:
        self._is_removed = True
        self._kernel.end("was ended by the removal of its context")
        await self._kernel.wait_until_ended()

    async def _run(self, cell: Cell, environment: dict[str, str], *, is_silent: bool) -> None:
        if self._kernel.fate and not self._is_removed:
            await self._replace_dead_kernel(cell, environment)
        kernel = self._kernel
        is_ready = await kernel.wait_until_ready()
        if cell.abandoned.done():
            return
        if is_ready and await kernel.execute(cell, environment, _grace_of(environment), is_silent=is_silent):
            return
        if not cell.abandoned.done():
            self._mourned = kernel
            cell.queue(error_line("KernelDied", f"The kernel {kernel.fate}. Its variables are lost."))

    async def _replace_dead_kernel(self, cell: Cell, environment: dict[str, str]) -> None:
        if cell.abandoned.done():
            return
        dead, self._kernel = self._kernel, Kernel(COMMANDS[self.language], self.cwd, environment)
        if dead is not self._mourned:
            notice = f"The last kernel {dead.fate}. This cell runs in a new one, without its variables.\n"
            await cell.send(output_line("stderr", notice))


class Contexts:
    def __init__(self) -> None:
        # The sandbox's own variables, as the host last gave them.
        self.environment: dict[str, str] = {}
        self.warm_up_error: str | None = None
        self._warm = Context("python", os.path.normpath(os.path.expanduser("~")), self.environment)
        self._defaults = {"python": self._warm}

    @cached_property
    def _all(self) -> dict[str, Context]:
        """Many sandboxes may go on from this one's memory, so no id is drawn before the first caller."""
        tempfile._name_sequence = None  # pyright: ignore[reportAttributeAccessIssue]
        return {self._warm.id: self._warm}

    def describe(self) -> list[Json]:
        return [context.describe() for context in self._all.values()]

    def find(self, context_id: str) -> Context:
        if context_id not in self._all:
            raise Refusal(
                404, f"There is no context {context_id[:40]!r}. It was removed, or the sandbox has rebooted."
            )
        return self._all[context_id]

    def default_for(self, language: str) -> Context:
        if self._defaults.get(language) not in self._all.values():
            self._defaults[language] = self._add(language, None)
        return self._defaults[language]

    async def create(self, language: str, cwd: str | None) -> Context:
        context = self._add(language, cwd)
        try:
            await context.wait_until_ready()
        except Refusal:
            await self.remove(context)
            raise
        return context

    async def remove(self, context: Context) -> None:
        self._all.pop(context.id, None)
        await context.close()

    def warm_up(self) -> asyncio.Task[None]:
        """Takes the default kernel through all that a first cell would be the first to do."""
        loop, context = asyncio.get_running_loop(), self._warm

        def note_errors(text: str) -> asyncio.Future[None]:
            if '"type": "error"' in text:
                self.warm_up_error = text
                logging.error("The warm-up failed: %s", text)
            return asyncio.ensure_future(asyncio.sleep(0))

        def run(code: str, *, is_silent: bool) -> asyncio.Task[None]:
            cell = Cell(code, {}, note_errors, loop.create_future())
            return asyncio.create_task(context.execute(cell, {}, is_silent=is_silent))

        # Both are in line before any caller's cell can be.
        self._warm_ups = run("1 + 1", is_silent=False), run(WARM_UP, is_silent=True)
        return self._warm_ups[-1]

    def _add(self, language: str, cwd: str | None) -> Context:
        if len(self._all) >= MAX_CONTEXTS:
            raise Refusal(429, f"A sandbox may have {MAX_CONTEXTS} contexts. Remove one.")
        folder = os.path.normpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(cwd or "")))
        if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
            raise Refusal(
                400, f"The cwd {folder[:200]!r} is not a folder that the user can enter. Make it first."
            )
        context = Context(language, folder, self.environment)
        self._all[context.id] = context
        return context


def _grace_of(environment: dict[str, str]) -> float:
    try:
        seconds = float((os.environ | environment)[GRACE_VARIABLE])
    except (KeyError, ValueError):
        return DEFAULT_GRACE_SECONDS
    return seconds if 0 < seconds < math.inf else DEFAULT_GRACE_SECONDS
