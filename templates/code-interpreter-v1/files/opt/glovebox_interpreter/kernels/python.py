"""The Python kernel: IPython's, with variables for one cell and richer results."""

from . import seeds as seeds

# isort: split
import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Generator
from types import FrameType
from typing import Any, override

from .app import run_kernel

# isort: split
from ipykernel.displayhook import ZMQShellDisplayHook
from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from traitlets import Type

from ..protocol import Json, Variables
from .formats import Formatter
from .streams import mend_streams, open_streams, write_whole_lines


class Publisher(ZMQDisplayPublisher):
    @override
    def publish(self, *args: Any, **kwargs: Any) -> None:
        """Waits until the result has left, or a loop of `display` would queue them without end."""
        mend_streams()
        super().publish(*args, **kwargs)
        # A forked child has no such thread.
        if self.pub_socket.io_thread.thread.is_alive():
            has_left = threading.Event()
            self.pub_socket.io_thread.schedule(has_left.set)
            has_left.wait()


class DisplayHook(ZMQShellDisplayHook):
    @override
    def finish_displayhook(self) -> None:
        mend_streams()
        super().finish_displayhook()


class Shell(ZMQInteractiveShell):
    display_pub_class = Type(Publisher)
    displayhook_class = Type(DisplayHook)

    @override
    def _showtraceback(self, etype: Any, evalue: Any, stb: Any) -> None:
        mend_streams()
        super()._showtraceback(etype, evalue, stb)

    @override
    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    @override
    def init_virtualenv(self) -> None:
        """This Python is a virtual environment's already."""

    @override
    def ask_exit(self) -> None:
        """A script's `exit()` ends its cell, as `sys.exit()` does."""
        raise SystemExit

    @override
    def show_usage_error(self, exc: Exception) -> None:
        """A misspelt magic is an error like any other, and not only a line on stderr."""
        self._showtraceback(type(exc), exc, "")


class PythonKernel(IPythonKernel):
    shell_class = Type(Shell)

    @override
    def start(self) -> None:
        # A script that parses its arguments must find none.
        del sys.argv[1:]
        super().start()

    @override
    async def do_execute(
        self,
        code: str,
        silent: bool,
        store_history: bool = True,
        user_expressions: Json | None = None,
        allow_stdin: bool = False,
        **_: Any,
    ) -> Json:
        variables: Variables = self.get_parent("shell")["metadata"]
        lasting, passing = variables["lasting"], variables["passing"]
        sys.path[:0] = filter(None, lasting.get("PYTHONPATH", "").split(":"))
        set_variables(dict(lasting))
        before = {name: os.environ.get(name) for name in passing}
        set_variables(dict(passing))
        try:
            reply: Json = await super().do_execute(code, silent, store_history, user_expressions, allow_stdin)
            return reply
        except Exception as error:
            # IPython fails on some code before it runs any, and would tell only its log.
            failure = {"ename": type(error).__name__, "evalue": str(error), "traceback": []}
            self.send_response(self.iopub_socket, "error", failure)
            return {"status": "error", "execution_count": self.execution_count, **failure}
        finally:
            mend_streams()
            set_variables(before)

    @override
    @contextlib.contextmanager
    def _cancel_on_sigint(self, future: asyncio.Future[Any]) -> Generator[None]:
        """For a cell that awaits. ipykernel's own neither wakes the event loop nor stops a busy task."""
        loop, dispatcher = asyncio.get_running_loop(), asyncio.current_task()

        def interrupt(_number: int, _frame: FrameType | None) -> None:
            loop.call_soon_threadsafe(future.cancel)
            if asyncio.current_task(loop) not in (None, dispatcher):
                raise asyncio.CancelledError

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


def set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


open_streams()
os.register_at_fork(after_in_child=write_whole_lines)
run_kernel(PythonKernel)
