"""The base of the kernels whose cells run in a child process, which keeps their state."""

import os
import signal
import subprocess
import threading
from types import FrameType
from typing import Any, override

from .app import run_kernel as run_kernel

# isort: split
from ipykernel.kernelbase import Kernel

from ..protocol import Json, Variables


class ChildKernel(Kernel):
    implementation = "glovebox"
    implementation_version = "1"
    banner = ""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The child has the signal too. If it were ignored here, the child would inherit that.
        signal.signal(signal.SIGINT, self.on_interrupt)
        (childs_requests, requests), (answers, childs_answers) = os.pipe(), os.pipe()
        self._requests, self._answers = (
            os.fdopen(requests, "w", encoding="utf-8"),
            os.fdopen(answers, encoding="utf-8"),
        )
        self._child = self.start_child(childs_requests, childs_answers)
        os.close(childs_requests)
        os.close(childs_answers)
        threading.Thread(target=self._end_with_child, daemon=True).start()
        self.read_answer()

    def start_child(self, requests: int, answers: int) -> subprocess.Popen[bytes]:
        """The child writes a line to `answers` once it is ready, and after each cell."""
        raise NotImplementedError

    def run_cell(self, code: str, variables: Variables) -> Json:
        """Gives a `result` as a bundle of media types, or an `error` as Jupyter has it, or neither."""
        raise NotImplementedError

    def on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        pass

    def tell(self, text: str) -> None:
        print(text, file=self._requests, flush=True)

    def read_answer(self) -> str:
        answer = self._answers.readline()
        if not answer:
            self._end_with_child()
        return answer

    @override
    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Json:
        outcome = self.run_cell(code, self.get_parent("shell")["metadata"])
        count = {"execution_count": self.execution_count}
        if "error" in outcome:
            self.send_response(self.iopub_socket, "error", outcome["error"])
            return {"status": "error", **count, **outcome["error"]}
        if "result" in outcome:
            self.send_response(
                self.iopub_socket, "execute_result", {**count, "data": outcome["result"], "metadata": {}}
            )
        return {"status": "ok", **count, "payload": [], "user_expressions": {}}

    @override
    def pre_handler_hook(self) -> None:
        """Would make an interrupt raise here."""

    @override
    def post_handler_hook(self) -> None:
        """Would undo that."""

    def _end_with_child(self) -> None:
        """In the same way, so that the service can say why."""
        status = self._child.wait()
        if status < 0:
            os.kill(os.getpid(), -status)
        os._exit(status if status >= 0 else 128 - status)


def spawn(*command: str, descriptors: list[int], stdin: int | None = None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/usr/bin/setpriv", "--pdeathsig", "KILL", *command], stdin=stdin, pass_fds=descriptors
    )
