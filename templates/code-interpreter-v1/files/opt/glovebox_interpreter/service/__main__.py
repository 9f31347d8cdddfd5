"""Starts the service."""

import os
import socket

# The port opens before the slow imports, so that early callers wait and are not refused.
listener = socket.create_server(("127.0.0.1", int(os.environ.get("GLOVEBOX_INTERPRETER_PORT", "49999"))))
listener.setblocking(False)

from .routes import serve  # noqa: E402

serve(listener)
