"""Starts ipykernel the way that the service needs it."""

import json
import sys
from typing import Any

import zmq
from jupyter_client.jsonutil import json_default
from traitlets.config import Config

# Nothing here debugs or completes code, and these take a third of the start to import.
UNUSED = ("debugpy", "jedi")
sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]

from ipykernel.kernelapp import IPKernelApp  # noqa: E402
from ipykernel.kernelbase import Kernel  # noqa: E402

QUEUED_MESSAGES = 4


class App(IPKernelApp):
    def init_iopub(self, context: zmq.Context[Any]) -> None:
        """By default it would queue a thousand results for a slow reader, and drop the rest."""
        context.sndhwm, context.xpub_nodrop = QUEUED_MESSAGES, 1
        super().init_iopub(context)
        del context.sndhwm, context.xpub_nodrop


def run_kernel(kernel_class: type[Kernel]) -> None:
    """The last argument is the connection file."""
    connection_file = sys.argv[-1]
    config = Config(
        {
            "HistoryManager": {"enabled": False},
            "InteractiveShell": {"colors": "NoColor", "display_page": True},
            # Its profile goes where the sockets are, and so goes with them.
            "IPKernelApp": {"ipython_dir": connection_file.rpartition("/")[0], "outstream_class": None},
        }
    )
    app = App.instance(config=config, kernel_class=kernel_class, connection_file=connection_file)
    app.initialize([])
    # Jupyter's own fails on half of a surrogate pair, and the message is lost.
    app.session.pack = lambda message: json.dumps(
        message, default=json_default, separators=(",", ":")
    ).encode()
    for name in UNUSED:
        del sys.modules[name]
    app.start()
