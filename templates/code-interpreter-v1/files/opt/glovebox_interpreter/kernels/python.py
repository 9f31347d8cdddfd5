"""The Python kernel: IPython's, with variables for one cell and richer results."""

import os
import sys
import threading
import time
from typing import Any, override

from .app import run_kernel

# isort: split
from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from traitlets import Type

from ..protocol import Json, Variables
from .formats import Formatter


class Publisher(ZMQDisplayPublisher):
    @override
    def publish(self, *args: Any, **kwargs: Any) -> None:
        """Waits until the result has left, or a loop of `display` would queue them without end."""
        super().publish(*args, **kwargs)
        # A forked child has no such thread.
        if self.pub_socket.io_thread.thread.is_alive():
            has_left = threading.Event()
            self.pub_socket.io_thread.schedule(has_left.set)
            has_left.wait()


class Shell(ZMQInteractiveShell):
    display_pub_class = Type(Publisher)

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


class PythonKernel(IPythonKernel):
    shell_class = Type(Shell)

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
        finally:
            set_variables(before)


def set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


run_kernel(PythonKernel)
